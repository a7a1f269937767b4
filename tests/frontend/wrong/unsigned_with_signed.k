kernel k(a: u32[N], b: i32[N]) -> (y: i64[N]) {
    y[n] = a[n] + b[n]
}

#> unsigned_with_signed.k:2:12: error: u32 meets i32, and neither holds all values of the other
#>         y[n] = a[n] + b[n]
#>                ^^^^^^^^^^^
#>   hint: cast one of them, as in `u32(...)` or `i64(...)`
