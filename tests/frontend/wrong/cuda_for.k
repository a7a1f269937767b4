kernel k(x: f32[N]) -> (y: f32[N]) {
    for (int i = 0; i < N; i++) {
        y[i] = x[i];
    }
}

#> cuda_for.k:2:5: error: this `for` has no range, as in `for step in 0..4`
#>         for (int i = 0; i < N; i++) {
#>         ^^^
#>   hint: for every element write `forall i in 0..N { ... }`, or just `y[i] = ...`, which runs over every `i`
