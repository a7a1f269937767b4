kernel k(x: f32[M, N]) -> (y: f32[M]) {
    forall i, j {
        v = x[i, j]
        y[i] = v
    }
}

#> many_values_one_element.k:4:9: error: the value depends on `j`, but the place that it is stored to does not
#>             y[i] = v
#>             ^^^^
#>   hint: to add the values up, write `+=`; otherwise subscript with `j`
