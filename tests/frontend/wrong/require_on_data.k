kernel k(x: f32[N]) -> (y: f32[N]) {
    require x[0] > 0
    y[i] = x[i]
}

#> require_on_data.k:2:13: error: `require` takes a condition on sizes and scalars
#>         require x[0] > 0
#>                 ^^^^^^^^
#>   hint: it is checked before launch, so it takes arithmetic and comparisons, but no index and no tensor
