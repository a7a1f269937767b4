kernel k(x: f32[N]) -> (y: f32[N]) {
    y.clamp[i + 1] = x[i]
}

#> store_with_mode.k:2:7: error: a store has no boundary mode
#>         y.clamp[i + 1] = x[i]
#>           ^^^^^
#>   hint: keep it in range with `if`
