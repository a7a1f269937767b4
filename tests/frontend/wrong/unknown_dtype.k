kernel k(x: E[N], w: bf61[N], u: complex64[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> unknown_dtype.k:1:13: error: unknown dtype `E`
#>     kernel k(x: E[N], w: bf61[N], u: complex64[N]) -> (y: f32[N]) {
#>                 ^
#>   hint: a dtype that the caller chooses is a compile-time parameter: `kernel name[E](...)`
#> unknown_dtype.k:1:22: error: unknown dtype `bf61`
#>     kernel k(x: E[N], w: bf61[N], u: complex64[N]) -> (y: f32[N]) {
#>                          ^^^^
#>   hint: did you mean `bf16`?
#> unknown_dtype.k:1:34: error: unknown dtype `complex64`
#>     kernel k(x: E[N], w: bf61[N], u: complex64[N]) -> (y: f32[N]) {
#>                                      ^^^^^^^^^
#>   hint: the dtypes are bool, i8, u8, i16, i32, i64, f8e4m3, f8e5m2, f16, bf16, f32, f64, u16, u32, u64, u4, i4, f4e2m1, f8e8m0
