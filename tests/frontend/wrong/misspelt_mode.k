kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x.clmap[i - 1]
    y[i] = x.fill[i - 1]
    y[i] = x.wrap(0)[i - 1]
}

#> misspelt_mode.k:2:14: error: unknown boundary mode `clmap`
#>         y[i] = x.clmap[i - 1]
#>                  ^^^^^
#>   hint: did you mean `clamp`?
#> misspelt_mode.k:3:14: error: `fill` needs a value
#>         y[i] = x.fill[i - 1]
#>                  ^^^^
#>   hint: write `x.fill(0)[...]`
#> misspelt_mode.k:4:19: error: `wrap` takes no value
#>         y[i] = x.wrap(0)[i - 1]
#>                       ^
#>   hint: write `x.wrap[...]`
