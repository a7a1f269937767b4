kernel k(a: f32[N], b: f32[2 * N]) -> (y: f32[]) {
    y = sum(a.fill(0)[i] * b.clamp[i] for i)
}

#> range_of_extended_reads.k:2:43: error: `i` subscripts dimensions whose sizes may differ
#>         y = sum(a.fill(0)[i] * b.clamp[i] for i)
#>                                               ^
#> range_of_extended_reads.k:2:23: note: this dimension of `a` is N
#>         y = sum(a.fill(0)[i] * b.clamp[i] for i)
#>                           ^
#> range_of_extended_reads.k:2:36: note: this dimension of `b` is 2 * N
#>         y = sum(a.fill(0)[i] * b.clamp[i] for i)
#>                                        ^
#>   hint: give it a range, as in `i in 0..N`
