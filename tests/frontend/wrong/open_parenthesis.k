kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = (x[i] + 1
    y[i] = 2
}

#> open_parenthesis.k:2:12: error: this `(` is never closed
#>         y[i] = (x[i] + 1
#>                ^
#>   hint: add `)`
