kernal k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> misspelt_kernel.k:1:1: error: expected `kernel` or `fn`, not `kernal`
#>     kernal k(x: f32[N]) -> (y: f32[N]) {
#>     ^^^^^^
#>   hint: did you mean `kernel`?
