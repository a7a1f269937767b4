kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x.shape[0]
}

#> python_shape.k:2:14: error: a tensor has no `.shape`
#>         y[i] = x.shape[0]
#>                  ^^^^^
#>   hint: use the sizes that the signature names
