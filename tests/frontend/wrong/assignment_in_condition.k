kernel k(x: f32[N]) -> (y: f32[N]) {
    if N = 1 { y[i] = x[i] }
}

#> assignment_in_condition.k:2:10: error: `=` does not compare
#>         if N = 1 { y[i] = x[i] }
#>              ^
#>   hint: write `==`
