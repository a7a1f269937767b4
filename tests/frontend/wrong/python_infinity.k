kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = where(x[i] > 0, x[i], float('-inf'))
    y[i] = min(x[i], float("inf"))
}

#> python_infinity.k:2:34: error: a number cannot be made from a string
#>         y[i] = where(x[i] > 0, x[i], float('-inf'))
#>                                      ^^^^^^^^^^^^^
#>   hint: write `inf`, `-inf` or `nan`
#> python_infinity.k:3:22: error: a number cannot be made from a string
#>         y[i] = min(x[i], float("inf"))
#>                          ^^^^^^^^^^^^
#>   hint: write `inf`, `-inf` or `nan`
