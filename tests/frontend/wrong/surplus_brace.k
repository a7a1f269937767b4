kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}
}

#> surplus_brace.k:4:1: error: this `}` closes nothing
#>     }
#>     ^
#>   hint: remove it, or add the bracket that it should close
