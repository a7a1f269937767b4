fn twice(v) {
    w = 2 * v
}

#> fn_without_result.k:1:4: error: `twice` has no result
#>     fn twice(v) {
#>        ^^^^^
#>   hint: end its body with an expression
