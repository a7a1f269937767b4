kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = 1 / 0
    y[i] = (-8) ** 0.5
    y[i] = 10 ** 10 ** 10
}

#> literal_arithmetic.k:2:12: error: these literals divide by zero
#>         y[i] = 1 / 0
#>                ^^^^^
#>   hint: the constants `inf` and `nan` have names
#> literal_arithmetic.k:3:12: error: this power is not a real number
#>         y[i] = (-8) ** 0.5
#>                ^^^^^^^^^^^
#>   hint: the constant `nan` has a name
#> literal_arithmetic.k:4:12: error: this integer is larger than the limit of 4,096 bits
#>         y[i] = 10 ** 10 ** 10
#>                ^^^^^^^^^^^^^^
