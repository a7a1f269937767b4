// Copies x.
kernel k(x: f32[N]) -> (y: f32[N]) {
    // don't scale
    y[i] = x[i] // a plain copy
    /* done */
}

#> cuda_comments.k:1:1: error: this is not a comment
#>     // Copies x.
#>     ^^
#>   hint: a comment starts with `#`
#> cuda_comments.k:3:5: error: this is not a comment
#>         // don't scale
#>         ^^
#>   hint: a comment starts with `#`
#> cuda_comments.k:4:17: error: `//` is floor division, not a comment
#>         y[i] = x[i] // a plain copy
#>                     ^^
#>   hint: a comment starts with `#`
#> cuda_comments.k:5:5: error: this is not a comment
#>         /* done */
#>         ^^
#>   hint: a comment starts with `#`
