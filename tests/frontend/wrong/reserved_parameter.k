kernel k(in: f32[N]) -> (y: f32[N]) {
    y[i] = 1
}

#> reserved_parameter.k:1:10: error: `in` is a reserved word
#>     kernel k(in: f32[N]) -> (y: f32[N]) {
#>              ^^
#>   hint: choose another name
