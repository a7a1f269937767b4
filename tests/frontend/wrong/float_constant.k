kernel k[SCALE = 0.5](x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] * SCALE
}

#> float_constant.k:1:18: error: a compile-time parameter is a dtype, an integer or a bool
#>     kernel k[SCALE = 0.5](x: f32[N]) -> (y: f32[N]) {
#>                      ^^^
#>   hint: a float is a run-time scalar: `SCALE: f32 = ...` among the parameters
