kernel k(x: float8_e4m3fnuz[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> fnuz.k:1:13: error: `float8_e4m3fnuz` is one of AMD's types, which are not supported
#>     kernel k(x: float8_e4m3fnuz[N]) -> (y: f32[N]) {
#>                 ^^^^^^^^^^^^^^^
#>   hint: use f8e4m3 or f8e5m2
