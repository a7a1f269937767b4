kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] ^ 2
}

#> bits_of_float.k:2:12: error: `^` takes integers, and an operand is f32
#>         y[i] = x[i] ^ 2
#>                ^^^^^^^^
#>   hint: a power is `**`; `bitcast` gives a float's bits
