kernel k(x: f32[M, N]) -> (y: f32[M, N]) {
    y[i, j] = x[i][j]
}

#> python_chained_subscripts.k:2:19: error: an element takes all of its subscripts at once
#>         y[i, j] = x[i][j]
#>                       ^
#>   hint: write `x[i, j]`, not `x[i][j]`
