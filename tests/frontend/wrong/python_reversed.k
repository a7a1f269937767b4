kernel k(x: f32[N]) -> (y: f32[N]) {
    for t in reversed(0..N) {
        y[t] = x[t]
    }
    for t in reversed(range(N)) {
        y[t] = x[t]
    }
    for t in range(N - 1, -1, -1) {
        y[t] = x[t]
    }
    y[0] = sum(x[i] for i in reversed(0..N))
}

#> python_reversed.k:2:14: error: there is no `reversed`
#>         for t in reversed(0..N) {
#>                  ^^^^^^^^
#>   hint: to go backward, write `for step in 0..N { t = N - 1 - step; ... }`
#> python_reversed.k:5:14: error: there is no `reversed`
#>         for t in reversed(range(N)) {
#>                  ^^^^^^^^
#>   hint: to go backward, write `for step in 0..N { t = N - 1 - step; ... }`
#> python_reversed.k:8:14: error: a range only counts up
#>         for t in range(N - 1, -1, -1) {
#>                  ^^^^^
#>   hint: to go backward, write `for step in 0..N { t = N - 1 - step; ... }`
#> python_reversed.k:11:30: error: there is no `reversed`
#>         y[0] = sum(x[i] for i in reversed(0..N))
#>                                  ^^^^^^^^
#>   hint: subscript from the end, as in `x[N - 1 - i]`, or give a scan `reverse=true`
