kernel k(x: f32[N, N]) -> (y: f32[N, N]) {
    y[i, j in 0..=i] = cumsum(x[i, j], along=i)
}

#> scan_along_ragged.k:2:46: error: a scan cannot run along `i`, since the range of `j` depends on it
#>         y[i, j in 0..=i] = cumsum(x[i, j], along=i)
#>                                                  ^
#>   hint: store the scan in a temporary first
