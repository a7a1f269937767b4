kernel k(x: f32[N]) -> (y: f32[N]) {
    let v = 2
    in = 3
    y[i] = x[i] * const
}

#> reserved_word.k:2:5: error: there is no `let`
#>         let v = 2
#>         ^^^
#>   hint: name a value with `name = ...`
#> reserved_word.k:3:5: error: `in` is a reserved word
#>         in = 3
#>         ^^
#>   hint: choose another name
#> reserved_word.k:4:19: error: expected a value, not `const`
#>         y[i] = x[i] * const
#>                       ^^^^^
#>   hint: `const` is a reserved word
