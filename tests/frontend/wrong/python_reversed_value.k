kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = cumsum(reversed(x[i]), along=i)
}

#> python_reversed_value.k:2:19: error: unknown function `reversed`
#>         y[i] = cumsum(reversed(x[i]), along=i)
#>                       ^^^^^^^^
#>   hint: subscript from the end, as in `x[N - 1 - i]`, or give a scan `reverse=true`
