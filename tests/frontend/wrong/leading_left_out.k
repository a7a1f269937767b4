kernel k(x: f32[..., N]) -> (y: f32[..., N]) {
    y[..., n] = x[n]
    y[m, n] = x[m, n]
}

#> leading_left_out.k:2:17: error: `x` takes 2 subscripts, not 1
#>         y[..., n] = x[n]
#>                     ^^^^
#>   hint: write it as `x[..., i]`
#> leading_left_out.k:3:5: error: `...` goes with the leading dimensions, and nothing else does
#>         y[m, n] = x[m, n]
#>         ^^^^^^^
#>   hint: write it as `y[..., i]`
