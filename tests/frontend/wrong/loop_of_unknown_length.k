kernel k(x: f32[N], count: i64[1]) -> (y: f32[N]) {
    for i in 0..count[0] {
        y[i] = x[i]
    }
}

#> loop_of_unknown_length.k:2:17: error: the range of a `for` loop must be known before launch
#>         for i in 0..count[0] {
#>                     ^^^^^^^^
#>   hint: loop up to a size, and put the block under a condition such as `if t < length[b]`
