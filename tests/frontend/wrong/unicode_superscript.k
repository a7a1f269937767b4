kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        v = x[i]
        y[i] = v²
    }
}

#> unicode_superscript.k:4:16: error: `v²` is not a valid name
#>             y[i] = v²
#>                    ^^
#>   hint: use letters, digits and `_`
