kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i].exp()
    y[i] = x.sum()
}

#> python_method.k:2:16: error: there are no methods or attributes
#>         y[i] = x[i].exp()
#>                    ^^^^
#>   hint: call a function or a dtype: `exp(v)`, `f32(v)`, `sum(x[i] for i)`
#> python_method.k:3:13: error: there are no methods or attributes
#>         y[i] = x.sum()
#>                 ^^^^
#>   hint: call a function or a dtype: `exp(v)`, `f32(v)`, `sum(x[i] for i)`
