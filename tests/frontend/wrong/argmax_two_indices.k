kernel k(x: f32[M, N]) -> (y: i64[]) {
    y = argmax(x[i, j] for i, j)
}

#> argmax_two_indices.k:2:9: error: `argmax` gives one index, so it takes one
#>         y = argmax(x[i, j] for i, j)
#>             ^^^^^^^^^^^^^^^^^^^^^^^^
#>   hint: run one index over all the points, and split it with `//` and `%`
