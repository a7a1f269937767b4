kernel k[E](x: E[N]) -> (y: i32[N]) {
    y[i] = x[i] / 2
}

#> wrong_for_every_dtype.k:2:12: error: `y` holds i32, and this value is f32
#>         y[i] = x[i] / 2
#>                ^^^^^^^^
#>   hint: cast it with `i32(...)`, which truncates, or give `y` a float type
