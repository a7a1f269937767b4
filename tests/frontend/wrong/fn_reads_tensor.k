fn at(x, i) = x[i]

#> fn_reads_tensor.k:1:15: error: a `fn` takes scalars, and cannot use a tensor
#>     fn at(x, i) = x[i]
#>                   ^^^^
#>   hint: pass the element as an argument
