kernel k(x: f32[N]) -> (a: f32[N], b: f32[N], c: f32[N], d: f32[N]) {
    a[n] = rand(n)
    b[n] = sort(x[n])
    c[n] = topk(x[n])
    d[n] = median(x[n])
}

#> python_sampling.k:2:12: error: unknown function `rand`
#>         a[n] = rand(n)
#>                ^^^^
#>   hint: write `uniform(seed, n)`, with another `n` for each value
#> python_sampling.k:3:12: error: unknown function `sort`
#>         b[n] = sort(x[n])
#>                ^^^^
#>   hint: write `y[i] = min(x[n] for n, rank=i)`
#> python_sampling.k:4:12: error: unknown function `topk`
#>         c[n] = topk(x[n])
#>                ^^^^
#>   hint: write `top[k] = argmax(x[n] for n, rank=k)`
#> python_sampling.k:5:12: error: unknown function `median`
#>         d[n] = median(x[n])
#>                ^^^^^^
#>   hint: write `min(x[n] for n, rank=(N - 1) // 2)`
