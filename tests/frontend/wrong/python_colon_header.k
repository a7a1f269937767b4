kernel k(x: f32[N]) -> (y: f32[N]):
    y[i] = x[i]

#> python_colon_header.k:1:35: error: a block does not start with `:`
#>     kernel k(x: f32[N]) -> (y: f32[N]):
#>                                       ^
#>   hint: a block stands in braces: `{ ... }`
