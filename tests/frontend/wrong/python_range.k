kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i in range(N) {
        y[i] = x[i]
    }
}

#> python_range.k:2:17: error: there is no `range`
#>         forall i in range(N) {
#>                     ^^^^^
#>   hint: write `0..n`, which excludes n, or `0..=n`
