kernel k(a: f32[N / 2], b: f32[-1], c: f32[N, ...], d: f32[a[0]]) {}

#> wrong_dimensions.k:1:17: error: a dimension must be an integer, and this is f32
#>     kernel k(a: f32[N / 2], b: f32[-1], c: f32[N, ...], d: f32[a[0]]) {}
#>                     ^^^^^
#>   hint: divide with `//`, or cast with `i64(...)`
#> wrong_dimensions.k:1:32: error: a dimension cannot be negative, and this is -1
#>     kernel k(a: f32[N / 2], b: f32[-1], c: f32[N, ...], d: f32[a[0]]) {}
#>                                    ^^
#>   hint: a size that the caller chooses is a name, such as `N`
#> wrong_dimensions.k:1:47: error: `...` stands for the leading dimensions, so it comes first
#>     kernel k(a: f32[N / 2], b: f32[-1], c: f32[N, ...], d: f32[a[0]]) {}
#>                                                   ^^^
#> wrong_dimensions.k:1:60: error: a dimension cannot use a tensor
#>     kernel k(a: f32[N / 2], b: f32[-1], c: f32[N, ...], d: f32[a[0]]) {}
#>                                                                ^^^^
#>   hint: pass the number as a scalar
