kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = 2 x[i]
}

#> missing_operator.k:2:14: error: did not expect `x` here
#>         y[i] = 2 x[i]
#>                  ^
#>   hint: an operator, a comma or a newline may be missing
