kernel f(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) {
    y[m, w] = x[m, w]
}

#> index_named_like_a_tensor.k:2:10: error: `w` is a tensor, not an index
#>         y[m, w] = x[m, w]
#>              ^
#> index_named_like_a_tensor.k:1:24: note: it is defined here
#>     kernel f(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) {
#>                            ^
#>   hint: give the index another name, or to gather, write it as `w[i]`
