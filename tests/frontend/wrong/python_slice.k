kernel k(x: f32[M, N]) -> (y: f32[M, N]) {
    y[i, j] = x[i, :]
}

#> python_slice.k:2:20: error: there are no slices
#>         y[i, j] = x[i, :]
#>                        ^
#>   hint: name an index for each dimension, as in `x[i, j]`
