kernel k(x: f32[N]) -> (y: f32[N]) {
    y[t] = linrec(0.5, x[t], along=t, init=x[t])
    y[t] = cumsum(x[t], along=t, reverse=N > 1)
    y[t] = cumsum(x[t], along=t, reversed=true)
}

#> scan_options.k:2:44: error: `init` cannot depend on the index that the scan runs along
#>         y[t] = linrec(0.5, x[t], along=t, init=x[t])
#>                                                ^^^^
#>   hint: it is the value before the first step
#> scan_options.k:3:42: error: `reverse` must be known at compile time
#>         y[t] = cumsum(x[t], along=t, reverse=N > 1)
#>                                              ^^^^^
#>   hint: write `true` or `false`, or use a compile-time parameter
#> scan_options.k:4:34: error: `cumsum` has no option `reversed`
#>         y[t] = cumsum(x[t], along=t, reversed=true)
#>                                      ^^^^^^^^
#>   hint: did you mean `reverse`?
