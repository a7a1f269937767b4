kernel k(x: f32[N], s: f32[1]) -> (y: f32[N], z: f32[N]) {
    y[i] = relu(x[i])
    y[i] = logsigmoid(x[i])
    z[i] = softmax(x[k] for k)
    z[i] = x[i] / s
}

#> python_activations.k:2:12: error: unknown function `relu`
#>         y[i] = relu(x[i])
#>                ^^^^
#>   hint: write `where(v <= 0, 0, v)`, whose gradient at 0 is PyTorch's; that of `max(v, 0)` is a half
#> python_activations.k:3:12: error: unknown function `logsigmoid`
#>         y[i] = logsigmoid(x[i])
#>                ^^^^^^^^^^
#>   hint: write `min(v, 0) - log1p(exp(-abs(v)))`
#> python_activations.k:4:12: error: unknown function `softmax`
#>         z[i] = softmax(x[k] for k)
#>                ^^^^^^^
#>   hint: write `z[m, n] = x[m, n] - max(x[m, k] for k)`, then `y[m, n] = exp(z[m, n]) / sum(exp(z[m, k]) for k)`
#> python_activations.k:5:19: error: `s` takes 1 subscript, not 0
#>         z[i] = x[i] / s
#>                       ^
#>   hint: write it as `s[0]`
