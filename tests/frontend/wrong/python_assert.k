kernel k(x: f32[N]) -> (y: f32[N]) {
    assert N > 0
    y[i] = x[i]
}

#> python_assert.k:2:5: error: there is no `assert`
#>         assert N > 0
#>         ^^^^^^
#>   hint: write `require condition, "why"`
