kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        y[i] = x[i]
}

#> open_brace.k:1:36: error: this `{` is never closed
#>     kernel k(x: f32[N]) -> (y: f32[N]) {
#>                                        ^
#>   hint: add `}`
