kernel k(x: f32[N]) -> (y: f32[N]) {
    y = x * 2
}

#> python_whole_tensor.k:2:5: error: `y` takes 1 subscript, not 0
#>         y = x * 2
#>         ^
#>   hint: write it as `y[i]`
