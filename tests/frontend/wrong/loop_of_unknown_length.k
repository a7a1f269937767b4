kernel k(x: f32[N]) -> (y: f32[N]) {
    for i in 0..N {
        y[i] = x[i]
    }
}

#> loop_of_unknown_length.k:2:17: error: the range of a `for` loop must be known at compile time
#>         for i in 0..N {
#>                     ^
#>   hint: for every element write `forall`, for a recurrence a scan, and for a count `kernel f[STEPS = 4]`
