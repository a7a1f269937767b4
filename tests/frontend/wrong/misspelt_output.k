kernel k(x: f32[N]) -> (result: f32[N]) {
    reslut[i] = x[i]
}

#> misspelt_output.k:1:25: error: no statement writes the output `result`
#>     kernel k(x: f32[N]) -> (result: f32[N]) {
#>                             ^^^^^^
#> misspelt_output.k:2:5: note: this defines a temporary; did you mean `result`?
#>         reslut[i] = x[i]
#>         ^^^^^^
#>   hint: store to it, or remove it
