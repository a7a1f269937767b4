fn even(v) = odd(v - 1)
fn odd(v) = even(v - 1)

#> fn_recursion.k:1:14: error: `even` calls itself, through `odd`
#>     fn even(v) = odd(v - 1)
#>                  ^^^
#>   hint: a `fn` is inlined, so it cannot recurse
