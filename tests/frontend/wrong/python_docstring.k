kernel k(x: f32[N]) -> (y: f32[N]) {
    """Copies x."""
    y[i] = x[i]
}

#> python_docstring.k:2:5: error: a string is only the message of a `require`
#>         """Copies x."""
#>         ^^
#>   hint: a comment starts with `#`
