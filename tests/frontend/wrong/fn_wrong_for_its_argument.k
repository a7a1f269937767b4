fn low_bit(v) = v & 1

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = low_bit(x[i])
}

#> fn_wrong_for_its_argument.k:1:17: error: `&` takes integers, and an operand is f32
#>     fn low_bit(v) = v & 1
#>                     ^^^^^
#> fn_wrong_for_its_argument.k:4:12: note: in this call of `low_bit`
#>         y[i] = low_bit(x[i])
#>                ^^^^^^^
#>   hint: conditions join with `and`; `bitcast` gives a float's bits
