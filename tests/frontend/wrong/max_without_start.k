kernel k(x: f32[N], group: i64[N]) -> (top: f32[G]) {
    top[group[i]] max= x[i]
}

#> max_without_start.k:2:5: error: `max=` into `top`, which has no earlier `=` or fill
#>         top[group[i]] max= x[i]
#>         ^^^^^^^^^^^^^
#>   hint: it would start from 0; store the starting value first, such as `-inf`
