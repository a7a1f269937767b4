kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x @ x
}

#> python_matmul.k:2:14: error: there is no matrix product
#>         y[i] = x @ x
#>                  ^
#>   hint: write it out: `sum(a[i, k] * b[k, j] for k)`
