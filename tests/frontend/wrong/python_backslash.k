kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] \
        + 1
}

#> python_backslash.k:2:17: error: a backslash does not continue a line
#>         y[i] = x[i] \
#>                     ^
#>   hint: a statement goes on in the next line only inside parentheses
