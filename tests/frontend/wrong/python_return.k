kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
    return y
}

#> python_return.k:3:5: error: there is no `return`
#>         return y
#>         ^^^^^^
#>   hint: a kernel stores to its outputs, and a `fn` ends in its value
