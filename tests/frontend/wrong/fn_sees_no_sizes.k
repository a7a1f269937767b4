fn scaled(v) = v / N

kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = scaled(x[i])
}

#> fn_sees_no_sizes.k:1:20: error: unknown name `N`
#>     fn scaled(v) = v / N
#>                        ^
#>   hint: a `fn` sees only its parameters and constants; pass this as an argument
