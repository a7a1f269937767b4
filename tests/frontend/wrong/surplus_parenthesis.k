kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = exp(x[i]))
}

#> surplus_parenthesis.k:2:21: error: this `)` closes nothing
#>         y[i] = exp(x[i]))
#>                         ^
#>   hint: remove it, or add the bracket that it should close
