kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
        + 2 * x[i]
}

#> line_starts_with_operator.k:3:9: error: this value is not used
#>             + 2 * x[i]
#>             ^^^^^^^^^^
#>   hint: store it or name it; to go on with a statement in the next line, use parentheses
