kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = max(cumsum(x[j], along=j) for j)
}

#> scan_along_reduced_index.k:2:35: error: a scan runs along an index of its statement or block
#>         y[i] = max(cumsum(x[j], along=j) for j)
#>                                       ^
#>   hint: store the scan in a temporary first
