kernel k(x: f32[N]) -> (y: f32[N]) {
    total = 0
    forall i {
        total += x[i]
    }
    y[i] = total
}

#> python_loop_accumulator.k:4:9: error: `+=` stores to a tensor, and `total` is not one
#>             total += x[i]
#>             ^^^^^
#>   hint: write a reduction, as in `total = sum(x[i] for i)`, or declare `total: f32[] = 0`
