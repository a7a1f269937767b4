kernel k(x: f32[N]) -> f32[N] {
    y[i] = x[i]
}

#> bare_output.k:1:24: error: outputs stand in parentheses, each with a name
#>     kernel k(x: f32[N]) -> f32[N] {
#>                            ^^^
#>   hint: write `-> (y: f32[N])`
