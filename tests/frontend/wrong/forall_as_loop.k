kernel k(x: f32[T], inout h: f32[], inout total: f32[]) -> (y: f32[T]) {
    forall t {
        h = 0.9 * h + x[t]
    }
    forall t {
        total += x[t]
        y[t] = total
    }
}

#> forall_as_loop.k:3:9: error: the value depends on `t`, but the place that it is stored to does not
#>             h = 0.9 * h + x[t]
#>             ^
#>   hint: to carry a value from one `t` to the next, write `for t in 0..N { ... }`; to add the values up, write `+=`; otherwise subscript with `t`
#> forall_as_loop.k:6:9: warning: a `forall` is not a loop, so `total` holds no running value along `t`
#>             total += x[t]
#>             ^^^^^^^^^^^^^
#> forall_as_loop.k:7:9: note: this sees the result over all `t`
#>             y[t] = total
#>             ^^^^^^^^^^^^
#>   hint: to carry a value from one `t` to the next, write `for t in 0..N { ... }`; otherwise move this statement out of the `forall`
