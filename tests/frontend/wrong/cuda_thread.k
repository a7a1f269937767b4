kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = threadIdx
}

#> cuda_thread.k:2:12: error: unknown name `threadIdx`
#>         y[i] = threadIdx
#>                ^^^^^^^^^
#>   hint: a program names no threads: `y[i] = ...` runs over every `i`
