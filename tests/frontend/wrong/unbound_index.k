kernel k(x: f32[M, N]) -> (y: f32[M]) {
    y[i] = x[i, j]
}

#> unbound_index.k:2:17: error: unknown name `j`
#>         y[i] = x[i, j]
#>                     ^
#>   hint: an index is bound by the left side, by `forall`, or by a reduction: `sum(... for j)`
