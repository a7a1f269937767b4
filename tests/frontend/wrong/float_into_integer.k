kernel k(x: f32[N]) -> (y: i32[N], b: bool[N]) {
    y[i] = x[i]
    b[i] = 1
}

#> float_into_integer.k:2:12: error: `y` holds i32, and this value is f32
#>         y[i] = x[i]
#>                ^^^^
#>   hint: cast it with `i32(...)`, which truncates, or give `y` a float type
#> float_into_integer.k:3:12: error: `b` holds bool, and this value is i64
#>         b[i] = 1
#>                ^
#>   hint: compare it, or cast it: `bool(...)`
