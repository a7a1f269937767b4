kernel k(x: f32[N]) -> (total: f32) {
    total = sum(x[i] for i)
}

#> scalar_output.k:1:25: error: an output is a tensor
#>     kernel k(x: f32[N]) -> (total: f32) {
#>                             ^^^^^^^^^^
#>   hint: one of rank 0 is `total: f32[]`
