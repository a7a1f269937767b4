kernel k(x: f32[4]) -> (y: f32[4]) {
    y[i] = x[i + 1]
}

#> subscript_past_end.k:2:12: error: this subscript reaches 4, outside dimension 0 of `x`, whose size is 4
#>         y[i] = x[i + 1]
#>                ^^^^^^^^
#>   hint: narrow the range, guard the access with `if` or `where`, or read with a boundary mode such as `.clamp[...]`
