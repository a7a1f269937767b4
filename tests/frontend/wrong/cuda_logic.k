kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] > 0 && x[i] < 1
    y[i] = x[i] > 0 || x[i] < 1
    y[i] = !x[i]
}

#> cuda_logic.k:2:21: error: there is no `&&`
#>         y[i] = x[i] > 0 && x[i] < 1
#>                         ^^
#>   hint: write `and`
#> cuda_logic.k:3:21: error: there is no `||`
#>         y[i] = x[i] > 0 || x[i] < 1
#>                         ^^
#>   hint: write `or`
#> cuda_logic.k:4:12: error: there is no `!`
#>         y[i] = !x[i]
#>                ^
#>   hint: write `not`
