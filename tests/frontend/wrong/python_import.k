import torch

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> python_import.k:1:1: error: only a `.k` file can be imported
#>     import torch
#>     ^^^^^^
#>   hint: write `import "norms.k"`
