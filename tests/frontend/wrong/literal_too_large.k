kernel k(x: i32[N]) -> (y: i32[N]) {
    y[i] = x[i] + 3_000_000_000
    y[i] = x[i] & 0x1_0000_0000
}

#> literal_too_large.k:2:12: error: 3000000000 does not fit in i32
#>         y[i] = x[i] + 3_000_000_000
#>                ^^^^^^^^^^^^^^^^^^^^
#>   hint: it runs from -2147483648 to 2147483647; only hexadecimal gives a bit pattern
#> literal_too_large.k:3:12: error: 4294967296 does not fit in i32
#>         y[i] = x[i] & 0x1_0000_0000
#>                ^^^^^^^^^^^^^^^^^^^^
