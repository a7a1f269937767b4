kernel k(x: f32[N]) -> (y: f32[N]) {
    y = k(x)
}

#> kernel_recursion.k:2:9: error: `k` calls itself
#>         y = k(x)
#>             ^^^^
#>   hint: a kernel is inlined, so it cannot recurse
