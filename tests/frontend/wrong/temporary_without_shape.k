kernel k(x: f32[N]) -> (y: f32[N]) {
    total: f32 = 0
    y[i] = total
}

#> temporary_without_shape.k:2:12: error: a temporary needs a shape
#>         total: f32 = 0
#>                ^^^
#>   hint: write `total: f32[]` for rank 0, or name a value: `total = f32(...)`
