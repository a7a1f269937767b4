kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = cumsum(x[i], along=i, reverse=True)
}

#> python_true.k:2:42: error: unknown name `True`
#>         y[i] = cumsum(x[i], along=i, reverse=True)
#>                                              ^^^^
#>   hint: write `true`
