kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        if x[i] > 0 { y[i] = 1 } elif x[i] < 0 { y[i] = -1 }
    }
}

#> python_elif.k:3:34: error: there is no `elif`
#>             if x[i] > 0 { y[i] = 1 } elif x[i] < 0 { y[i] = -1 }
#>                                      ^^^^
#>   hint: write `else if`
