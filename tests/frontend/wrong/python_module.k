kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = torch.exp(x[i])
    y[i] = torch.nn.functional.silu(x[i])
    y[i] = tl.sigmoid(x[i]) * math.pi
}

#> python_module.k:2:12: error: there are no modules
#>         y[i] = torch.exp(x[i])
#>                ^^^^^^
#>   hint: write `exp` without a prefix
#> python_module.k:3:12: error: there are no modules
#>         y[i] = torch.nn.functional.silu(x[i])
#>                ^^^^^^^^^^^^^^^^^^^^
#>   hint: write `silu` without a prefix
#> python_module.k:4:12: error: there are no modules
#>         y[i] = tl.sigmoid(x[i]) * math.pi
#>                ^^^
#>   hint: write `sigmoid` without a prefix
