kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[-1]
}

#> python_negative_subscript.k:2:12: error: this subscript reaches -1, outside dimension 0 of `x`, whose size is N
#>         y[i] = x[-1]
#>                ^^^^^
#>   hint: a negative subscript never wraps: count from the size, as in `N - 1`, or narrow the range, guard the access with `if` or `where`, or read with a boundary mode such as `.clamp[...]`
