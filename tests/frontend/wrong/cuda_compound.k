kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]
    y[i] -= 1
    y[i] *= 2
    y[i]++
}

#> cuda_compound.k:4:10: error: there is no `*=`
#>         y[i] *= 2
#>              ^^
#>   hint: write it out, as in `h[m] = h[m] * v`; a store accumulates only with `+=`, `-=`, `max=` or `min=`
#> cuda_compound.k:5:9: error: there is no `++`
#>         y[i]++
#>             ^^
#>   hint: write `+= 1`
