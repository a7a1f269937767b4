kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = exp(x[i)]
}

#> wrong_bracket.k:2:17: error: this `[` is never closed
#>         y[i] = exp(x[i)]
#>                     ^
#>   hint: add `]`
