kernel k(x: f32[N]) -> (y: f32[N]) {
    require N > 0, "empty
    y[i] = x[i]
}

#> open_string.k:2:20: error: this string is never closed
#>         require N > 0, "empty
#>                        ^
#>   hint: a string ends on the line where it starts
