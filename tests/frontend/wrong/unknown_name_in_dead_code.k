kernel k[FLIP = false](x: f32[N]) -> (y: f32[N]) {
    y[i] = where(FLIP, -z[i], x[i])
}

#> unknown_name_in_dead_code.k:2:25: error: unknown tensor `z`
#>         y[i] = where(FLIP, -z[i], x[i])
#>                             ^
