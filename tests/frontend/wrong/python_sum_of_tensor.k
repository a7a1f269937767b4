kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i] / sum(x)
}

#> python_sum_of_tensor.k:2:19: error: `sum` needs the indices that it runs over
#>         y[i] = x[i] / sum(x)
#>                       ^^^^^^
#>   hint: write `sum(x[i] for i)`
