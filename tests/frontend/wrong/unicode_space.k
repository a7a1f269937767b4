kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> unicode_space.k:2:11: error: the character U+00A0 (no-break space) cannot stand here
#>         y[i] = x[i]
#>               ^
#>   hint: replace it with a space
