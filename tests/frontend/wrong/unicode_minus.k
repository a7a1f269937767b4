kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] − 1
}

#> unicode_minus.k:2:17: error: the character U+2212 (minus sign) cannot stand here
#>         y[i] = x[i] − 1
#>                     ^
#>   hint: write `-`
