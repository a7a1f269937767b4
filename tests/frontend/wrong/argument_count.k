fn twice(v) = 2 * v

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = exp(x[i], 2)
    y[i] = twice(x[i], 2)
    y[i] = clamp(x[i], 0)
}

#> argument_count.k:4:12: error: `exp` takes 1 argument, not 2
#>         y[i] = exp(x[i], 2)
#>                ^^^^^^^^^^^^
#> argument_count.k:5:12: error: `twice` takes 1 argument, not 2
#>         y[i] = twice(x[i], 2)
#>                ^^^^^
#> argument_count.k:1:4: note: it is defined here
#>     fn twice(v) = 2 * v
#>        ^^^^^
#> argument_count.k:6:12: error: `clamp` takes 3 arguments, not 2
#>         y[i] = clamp(x[i], 0)
#>                ^^^^^^^^^^^^^^
#>   hint: write `clamp(v, lo, hi)`
