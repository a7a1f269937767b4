kernel k(x: f32[N]) -> (y: f32[N]) {
    y[i] = x[i]  // copy
}

#> cuda_one_word_comment.k:2:21: error: unknown name `copy`
#>         y[i] = x[i]  // copy
#>                         ^^^^
#>   hint: `//` is floor division; a comment starts with `#`
