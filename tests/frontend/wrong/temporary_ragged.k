kernel k(x: f32[N]) -> (y: f32[N]) {
    t[i, j in 0..i] = x[i] * x[j]
    y[i] = 1
}

#> temporary_ragged.k:2:10: error: this defines the temporary `t`, so its ranges must be made of sizes
#>         t[i, j in 0..i] = x[i] * x[j]
#>              ^
#>   hint: to write it in another way, declare it first: `t: f32[N] = 0`
