kernel k(a: i32 = 1.5, b: u8 = 256, c: i64 = N) -> (y: f32[N]) {
    y[i] = a
}

#> scalar_default.k:1:19: error: `a` holds i32, and this value is f32
#>     kernel k(a: i32 = 1.5, b: u8 = 256, c: i64 = N) -> (y: f32[N]) {
#>                       ^^^
#>   hint: cast it with `i32(...)`, which truncates, or give `a` a float type
#> scalar_default.k:1:32: error: 256 does not fit in u8
#>     kernel k(a: i32 = 1.5, b: u8 = 256, c: i64 = N) -> (y: f32[N]) {
#>                                    ^^^
#>   hint: it runs from 0 to 255; only hexadecimal gives a bit pattern
#> scalar_default.k:1:46: error: a scalar's default must be made of literals
#>     kernel k(a: i32 = 1.5, b: u8 = 256, c: i64 = N) -> (y: f32[N]) {
#>                                                  ^
