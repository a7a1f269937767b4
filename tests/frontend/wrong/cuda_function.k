kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = expf(x[i])
}

#> cuda_function.k:2:12: error: unknown function `expf`
#>         y[i] = expf(x[i])
#>                ^^^^
#>   hint: did you mean `exp`?
