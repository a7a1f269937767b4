kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = cumsum(x[i])
}

#> scan_without_along.k:2:12: error: `cumsum` needs `along=`
#>         y[i] = cumsum(x[i])
#>                ^^^^^^^^^^^^
#>   hint: write `cumsum(x[i], along=i)`
