kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
}

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = 1
}

#> duplicate_kernel.k:5:8: error: `k` is already defined
#>     kernel k(x: f32[N]) -> (y: f32[N]) {
#>            ^
#> duplicate_kernel.k:1:8: note: it is defined here
#>     kernel k(x: f32[N]) -> (y: f32[N]) {
#>            ^
#>   hint: choose another name
