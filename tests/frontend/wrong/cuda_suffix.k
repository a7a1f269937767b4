kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] * 0.5f
}

#> cuda_suffix.k:2:19: error: `0.5f` is not a number
#>         y[i] = x[i] * 0.5f
#>                       ^^^^
#>   hint: a literal needs no suffix: it takes the type of the other operand
