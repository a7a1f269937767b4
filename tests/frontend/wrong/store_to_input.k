kernel k(x: f32[N]) -> (y: f32[N]) {
    x[i] = 0
    y[i] = 1
}

#> store_to_input.k:2:5: error: `x` is read only
#>         x[i] = 0
#>         ^^^^
#>   hint: declare it `inout x`, or store to an output
