kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        if x[i] > 0 {
            v = x[i]
        }
        y[i] = v
    }
}

#> name_from_one_arm.k:6:16: error: `v` is not visible here
#>             y[i] = v
#>                    ^
#> name_from_one_arm.k:4:13: note: it is defined here
#>                 v = x[i]
#>                 ^
#>   hint: a name is visible to the end of its braces, and after an `if` only if every arm gives it
