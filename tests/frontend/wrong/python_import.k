import torch

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> python_import.k:1:1: error: there are no imports
#>     import torch
#>     ^^^^^^
#>   hint: the built-in functions are always there
