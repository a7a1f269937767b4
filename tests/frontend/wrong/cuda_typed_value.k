kernel k(x: f32[N]) -> (y: f32[N]) {
    float scale = 2
    y[i] = x[i] * scale
}

#> cuda_typed_value.k:2:11: error: two names stand side by side
#>         float scale = 2
#>               ^^^^^
#>   hint: a named value needs no type: `scale = ...`
