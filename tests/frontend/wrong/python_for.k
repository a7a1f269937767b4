kernel k(x: f32[N]) -> (y: f32[N]) {
    for i in range(N):
        y[i] = x[i]
}

#> python_for.k:2:5: error: this `for` has no range, as in `for step in 0..4`
#>         for i in range(N):
#>         ^^^
#>   hint: for every element write `forall i in 0..N { ... }`, or just `y[i] = ...`, which runs over every `i`
