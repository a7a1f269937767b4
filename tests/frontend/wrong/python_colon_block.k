kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        if x[i] > 0:
            y[i] = 1
    }
}

#> python_colon_block.k:3:20: error: a block does not start with `:`
#>             if x[i] > 0:
#>                        ^
#>   hint: a block stands in braces: `{ ... }`
