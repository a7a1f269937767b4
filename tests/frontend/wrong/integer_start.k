kernel f(x: f32[M, N]) -> (y: f32[M]) {
    h[m in 0..M] = 0
    h[m] = h[m] + x[m, 0]
    y[m] = h[m]
}

#> integer_start.k:3:12: error: `h` holds i64, and this value is f32
#>         h[m] = h[m] + x[m, 0]
#>                ^^^^^^^^^^^^^^
#>   hint: `h` has the type of its first value: write `0.0` there, say, in place of `0`
