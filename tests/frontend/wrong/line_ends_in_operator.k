kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] +
        1
}

#> line_ends_in_operator.k:2:18: error: the statement stops short
#>         y[i] = x[i] +
#>                      ^
#>   hint: a statement goes on in the next line only inside parentheses
