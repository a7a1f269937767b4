kernel a(x: f32[N]) -> (y: f32[i64(log2(N))]) {
    y[i] = 1
}

kernel b(x: f32[N], s: f32) -> (y: f32[N]) {
    require s ** 0.3 < 2
    t: f32[i64(exp(s))] = 0
    u[k in 0..i64(log(N))] = k
    y[i] = x[i]
}

#> inexact_before_launch.k:1:32: error: a dimension cannot use `log2`
#>     kernel a(x: f32[N]) -> (y: f32[i64(log2(N))]) {
#>                                    ^^^^^^^^^^^^
#>   hint: it is computed before launch, with integer operators, `+ - * /`, `sqrt`, rounding, casts and choices
#> inexact_before_launch.k:6:13: error: `require` cannot use `**` on floats
#>         require s ** 0.3 < 2
#>                 ^^^^^^^^^^^^
#>   hint: it is computed before launch, with integer operators, `+ - * /`, `sqrt`, rounding, casts and choices
#> inexact_before_launch.k:7:12: error: a dimension cannot use `exp`
#>         t: f32[i64(exp(s))] = 0
#>                ^^^^^^^^^^^
#>   hint: it is computed before launch, with integer operators, `+ - * /`, `sqrt`, rounding, casts and choices
#> inexact_before_launch.k:8:7: error: the shape of `u` cannot use `log`
#>         u[k in 0..i64(log(N))] = k
#>           ^
#>   hint: it is computed before launch, with integer operators, `+ - * /`, `sqrt`, rounding, casts and choices
