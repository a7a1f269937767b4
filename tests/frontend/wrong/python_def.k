def k(x, y):
    y[i] = x[i]
    return y

#> python_def.k:1:1: error: there is no `def`
#>     def k(x, y):
#>     ^^^
#>   hint: a definition starts with `kernel` or `fn`
