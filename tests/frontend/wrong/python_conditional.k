kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] if x[i] > 0 else 0
}

#> python_conditional.k:2:17: error: there is no `a if c else b`
#>         y[i] = x[i] if x[i] > 0 else 0
#>                     ^^
#>   hint: write `where(condition, a, b)`
