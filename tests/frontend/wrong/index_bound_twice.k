kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        y[i in 0..N] = x[i]
    }
}

#> index_bound_twice.k:3:11: error: `i` is already defined
#>             y[i in 0..N] = x[i]
#>               ^
#> index_bound_twice.k:2:12: note: it is defined here
#>         forall i {
#>                ^
#>   hint: choose another name
