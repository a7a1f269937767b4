fn at(x, i) = x[i]

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = at(x[i], i)
}

#> fn_reads_tensor.k:1:15: error: `x` is not a tensor
#>     fn at(x, i) = x[i]
#>                   ^
#> fn_reads_tensor.k:1:7: note: it is defined here
#>     fn at(x, i) = x[i]
#>           ^
#> fn_reads_tensor.k:4:12: note: in this call of `at`
#>         y[i] = at(x[i], i)
#>                ^^
#>   hint: use it without subscripts
