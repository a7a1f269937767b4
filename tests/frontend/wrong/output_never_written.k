kernel k(x: f32[N]) -> (y: f32[N], z: f32[N]) {
    y[i] = x[i]
}

#> output_never_written.k:1:36: error: no statement writes the output `z`
#>     kernel k(x: f32[N]) -> (y: f32[N], z: f32[N]) {
#>                                        ^
#>   hint: store to it, or remove it
