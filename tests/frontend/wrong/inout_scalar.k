kernel k(x: f32[N], inout total: f32) {
    total += x[0]
}

#> inout_scalar.k:1:21: error: only a tensor can be `inout`
#>     kernel k(x: f32[N], inout total: f32) {
#>                         ^^^^^^^^^^^^^^^^
#>   hint: a tensor of rank 0 is `total: f32[]`
