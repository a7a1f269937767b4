kernel k(x) -> (y: f32[N]) {
    y[i] = x[i]
}

#> untyped_parameter.k:1:10: error: a parameter needs a type
#>     kernel k(x) -> (y: f32[N]) {
#>              ^
#>   hint: write `x: f32[N]`
