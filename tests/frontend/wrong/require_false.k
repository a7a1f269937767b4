kernel k(x: f32[N]) -> (y: f32[N]) {
    require 2 < 1, "never"
    y[i] = x[i]
}

#> require_false.k:2:13: error: `2 < 1` does not hold: never
#>         require 2 < 1, "never"
#>                 ^^^^^
