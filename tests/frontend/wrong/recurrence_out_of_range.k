kernel k(x: f32[N]) -> (y: f32[N]) {
    y[t] = y[t - 1] + x[t]
}

#> recurrence_out_of_range.k:2:12: error: this subscript reaches -1, outside dimension 0 of `y`, whose size is N
#>         y[t] = y[t - 1] + x[t]
#>                ^^^^^^^^
#>   hint: a negative subscript never wraps: count from the size, as in `N - 1`, or narrow the range, guard the access with `if` or `where`, or read with a boundary mode such as `.clamp[...]`
#> recurrence_out_of_range.k:2:12: warning: this reads `y` as it was before the statement, so it is no recurrence
#>         y[t] = y[t - 1] + x[t]
#>                ^^^^^^^^
#>   hint: for h[t] = a * h[t - 1] + b, write `linrec(a, b, along=t)`; for a running total, `cumsum`
