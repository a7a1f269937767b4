kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = exp(x[j] for j)
}

#> generator_in_function.k:2:25: error: `exp` is not a reduction, so it takes no `for`
#>         y[i] = exp(x[j] for j)
#>                             ^
