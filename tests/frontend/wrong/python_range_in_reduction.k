kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = sum(x[j] for j in range(N))
}

#> python_range_in_reduction.k:2:30: error: there is no `range`
#>         y[i] = sum(x[j] for j in range(N))
#>                                  ^^^^^
#>   hint: write `0..n`, which excludes n, or `0..=n`
