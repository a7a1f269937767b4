kernel k(x: f32[N]) -> (y: f32[N]) {
    h[t] = h[t - 1] + x[t]
    y[t] = h[t]
}

#> temporary_recursive.k:2:12: error: `h` is read in its own definition
#>         h[t] = h[t - 1] + x[t]
#>                ^^^^^^^^
#>   hint: for h[t] = a * h[t - 1] + b, write `linrec(a, b, along=t)`; for a running total, `cumsum`
