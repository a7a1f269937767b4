kernel k(x: bf16[N]) -> (y: i16[N]) {
    y[i] = bitcast(-x[i], i16)
}

#> bitcast_width.k:2:12: error: `bitcast` keeps the width, but f32 has 32 bits and i16 16
#>         y[i] = bitcast(-x[i], i16)
#>                ^^^^^^^^^^^^^^^^^^^
#>   hint: an operator widens a narrow value; cast it back before the `bitcast`
