kernel k(x: f32[N], scale: f32) -> (y: f32[N]) {
    y[i] = x[i] * scael
}

#> misspelt_name.k:2:19: error: unknown name `scael`
#>         y[i] = x[i] * scael
#>                       ^^^^^
#>   hint: did you mean `scale`?
