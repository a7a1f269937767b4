kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[j in 0..N]
}

#> range_in_read.k:2:14: error: a read cannot give an index its range
#>         y[i] = x[j in 0..N]
#>                  ^^^^^^^^^
#>   hint: give the range where the index is bound: on the left side, in `forall`, or after `for`
