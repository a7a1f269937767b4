kernel k(x: f32[N]) -> (a: f32[], b: f32[], c: f32[], d: f32[]) {
    a = max(x[n] for n, weight=x[n])
    b = max(x[n] for n, rank=0.5)
    c = sum(x[n] for n, rank=1)
    d = max(x[n] for n, rank=n)
}

#> rank_options.k:2:9: error: `weight=` goes with `rank=`
#>         a = max(x[n] for n, weight=x[n])
#>             ^^^^^^^^^^^^^^^^^^^^^^^^^^^^
#>   hint: the point is the first at which the weights add up to more
#> rank_options.k:3:30: error: a rank without `weight=` must be an integer, and this is f32
#>         b = max(x[n] for n, rank=0.5)
#>                                  ^^^
#>   hint: divide with `//`, or cast with `i64(...)`
#> rank_options.k:4:25: error: `sum` has no option `rank`
#>         c = sum(x[n] for n, rank=1)
#>                             ^^^^
#>   hint: write `sum(x[i] for i)`
#> rank_options.k:5:30: error: unknown name `n`
#>         d = max(x[n] for n, rank=n)
#>                                  ^
#>   hint: an index is bound by the left side, by `forall`, or by a reduction: `sum(... for n)`; or did you mean `N`?
