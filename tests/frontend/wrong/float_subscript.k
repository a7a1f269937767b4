kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i / 2]
}

#> float_subscript.k:2:14: error: a subscript must be an integer, and this is f32
#>         y[i] = x[i / 2]
#>                  ^^^^^
#>   hint: divide with `//`, or cast with `i64(...)`
