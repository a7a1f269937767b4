kernel k(x: f32[N]) -> (x: f32[N]) {
    x[i] = 1
}

#> duplicate_parameter.k:1:25: error: `x` is already defined
#>     kernel k(x: f32[N]) -> (x: f32[N]) {
#>                             ^
#> duplicate_parameter.k:1:10: note: it is defined here
#>     kernel k(x: f32[N]) -> (x: f32[N]) {
#>              ^
#>   hint: choose another name
