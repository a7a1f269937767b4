kernel k(x: f32[N]) -> (y: f32[N]) {
    a[i + 1] = x[i]
    b[i in 1..N] = x[i]
    c[i, i] = x[i]
    y[i] = 1
}

#> temporary_subscripts.k:2:7: error: this defines the temporary `a`, so its subscripts must be distinct indices
#>         a[i + 1] = x[i]
#>           ^^^^^
#>   hint: to write it in another way, declare it first: `a: f32[N] = 0`
#> temporary_subscripts.k:3:7: error: this defines the temporary `b`, so its indices must start at 0
#>         b[i in 1..N] = x[i]
#>           ^
#>   hint: to write it in another way, declare it first: `b: f32[N] = 0`
#> temporary_subscripts.k:4:10: error: this defines the temporary `c`, so its subscripts must be distinct indices
#>         c[i, i] = x[i]
#>              ^
#>   hint: to write it in another way, declare it first: `c: f32[N] = 0`
