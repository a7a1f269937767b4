kernel k(x: f32[M, N]) -> (y: f32[M, N]) {
    y[i, j] = cumsum(x[i, j], dim=1)
}

#> python_dim_option.k:2:31: error: `cumsum` has no option `dim`
#>         y[i, j] = cumsum(x[i, j], dim=1)
#>                                   ^^^
#>   hint: write `cumsum(x[i], along=i)`
