kernel double(x: f32[N]) -> (y: f32[N]) {
    y[n] = 2 * x[n]
}

kernel k(x: f32[N], h: f16[N]) -> (y: f32[N], z: f32[N]) {
    a = double(h)
    b, c = double(x)
    y[n] = double(x[n])
    z = double(x, scale=2)
}

#> kernel_call.k:6:16: error: `x` of `double` holds f32, and this is f16
#>         a = double(h)
#>                    ^
#>   hint: a cast or a declaration gives a temporary its dtype
#> kernel_call.k:7:12: error: `double` gives 1 tensor
#>         b, c = double(x)
#>                ^^^^^^^^^
#>   hint: each result takes a name of its own: `y = double(...)`
#> kernel_call.k:8:12: error: `double` gives 1 tensor
#>         y[n] = double(x[n])
#>                ^^^^^^^^^^^^
#>   hint: each result takes a name of its own: `y = double(...)`
#> kernel_call.k:9:19: error: `double` has no parameter `scale`
#>         z = double(x, scale=2)
#>                       ^^^^^
