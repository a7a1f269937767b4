kernel k(x: f32[N]) -> (y: f32[N]) {
    h[i] += x[i]
    y[i] = h[i]
}

#> accumulate_into_unknown.k:2:5: error: unknown tensor `h`
#>         h[i] += x[i]
#>         ^
#>   hint: declare it first, as in `h: f32[N] = 0`
