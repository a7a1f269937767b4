kernel k(x: i32[N]) -> (y: i32[N]) {
    y[i] = 2 ** x[i]
    y[i] = x[i] ** -1
}

#> integer_power.k:2:12: error: the exponent of an integer must be a compile-time integer of 0 or more
#>         y[i] = 2 ** x[i]
#>                ^^^^^^^^^
#>   hint: make the base a float, as in `2.0 ** n`, or shift: `1 << n`
#> integer_power.k:3:12: error: the exponent of an integer must be a compile-time integer of 0 or more
#>         y[i] = x[i] ** -1
#>                ^^^^^^^^^^
#>   hint: make the base a float, as in `2.0 ** n`, or shift: `1 << n`
