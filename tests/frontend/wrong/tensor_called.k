kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x(i)
}

#> tensor_called.k:2:12: error: `x` is not a function
#>         y[i] = x(i)
#>                ^^^^
#>   hint: subscripts stand in square brackets, and a product needs `*`
