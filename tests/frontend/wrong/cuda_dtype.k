kernel k(x: half[N]) -> (y: float[N]) {
    y[i] = x[i]
}

#> cuda_dtype.k:1:13: error: unknown dtype `half`
#>     kernel k(x: half[N]) -> (y: float[N]) {
#>                 ^^^^
#>   hint: did you mean `f16`?
#> cuda_dtype.k:1:29: error: unknown dtype `float`
#>     kernel k(x: half[N]) -> (y: float[N]) {
#>                                 ^^^^^
#>   hint: did you mean `f32`?
