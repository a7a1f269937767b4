fn twice(v: f32) = 2 * v

#> python_typed_fn.k:1:11: error: a `fn` takes no types
#>     fn twice(v: f32) = 2 * v
#>               ^
#>   hint: write `fn name(a, b) = ...`
