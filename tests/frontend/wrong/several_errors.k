kernel k(x: f32[N]) -> (y: f32[N]) {
    a = sqr(2)
    b = a + 1
    t[i] = x[i, i]
    y[i] = t[i] * scael + b
}

#> several_errors.k:2:9: error: unknown function `sqr`
#>         a = sqr(2)
#>             ^^^
#>   hint: did you mean `sqrt`?
#> several_errors.k:4:12: error: `x` takes 1 subscript, not 2
#>         t[i] = x[i, i]
#>                ^^^^^^^
#>   hint: write it as `x[i]`
