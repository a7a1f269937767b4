kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] > 0 ? x[i] : 0
}

#> cuda_ternary.k:2:21: error: there is no `?:`
#>         y[i] = x[i] > 0 ? x[i] : 0
#>                         ^
#>   hint: write `where(condition, a, b)`
