kernel k(x: f32[N]) -> (y: f32[N]) {
    for i in range(N):
        y[i] = x[i]
}

#> python_for.k:2:5: error: `for` is not a statement
#>         for i in range(N):
#>         ^^^
#>   hint: write `forall i in 0..N { ... }`, or just `y[i] = ...`, which runs over every `i`
