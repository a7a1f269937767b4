kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = 007 + 2x + 1e
}

#> bad_numbers.k:2:12: error: `007` is not a number
#>         y[i] = 007 + 2x + 1e
#>                ^^^
#>   hint: drop the leading zero
#> bad_numbers.k:2:18: error: `2x` is not a number
#>         y[i] = 007 + 2x + 1e
#>                      ^^
#>   hint: a product needs `*`, and a name cannot start with a digit
#> bad_numbers.k:2:23: error: `1e` is not a number
#>         y[i] = 007 + 2x + 1e
#>                           ^^
#>   hint: a product needs `*`, and a name cannot start with a digit
