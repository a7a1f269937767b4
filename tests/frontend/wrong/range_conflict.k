kernel k(x: f32[M]) -> (y: f32[N]) {
    y[i] = x[i]
}

#> range_conflict.k:2:7: error: `i` subscripts dimensions whose sizes may differ
#>         y[i] = x[i]
#>           ^
#> range_conflict.k:2:7: note: this dimension of `y` is N
#>         y[i] = x[i]
#>           ^
#> range_conflict.k:2:14: note: this dimension of `x` is M
#>         y[i] = x[i]
#>                  ^
#>   hint: give it a range, as in `i in 0..N`, or `require N == M`
