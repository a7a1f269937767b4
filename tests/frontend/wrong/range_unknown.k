kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = sum(x.clamp[i + d] for d)
}

#> range_unknown.k:2:35: error: the range of `d` is not known
#>         y[i] = sum(x.clamp[i + d] for d)
#>                                       ^
#>   hint: it subscripts no dimension alone; give it a range, as in `d in start..stop`
