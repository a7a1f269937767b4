kernel k(x: f32[N], bias: f32[N] = none) -> (y: f32[N]) {
    y[i] = x[i] + bias[i]
}

#> optional_untested.k:2:19: error: `bias` may be none
#>         y[i] = x[i] + bias[i]
#>                       ^^^^
#>   hint: use it under `if bias is not none`
