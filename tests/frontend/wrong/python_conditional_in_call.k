kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = exp(x[i] if x[i] > 0 else 0)
}

#> python_conditional_in_call.k:2:21: error: there is no `a if c else b`
#>         y[i] = exp(x[i] if x[i] > 0 else 0)
#>                         ^^
#>   hint: write `where(condition, a, b)`
