y[i] = x[i]

#> statement_outside_kernel.k:1:1: error: expected `kernel` or `fn`, not `y`
#>     y[i] = x[i]
#>     ^
#>   hint: statements belong inside a kernel's braces
