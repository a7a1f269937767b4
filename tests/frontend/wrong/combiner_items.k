fn add((a, b), (c, d)) = a + c, b + d

kernel k(x: f32[N]) -> (y: f32[N]) {
    s, t = reduce(add, (x[i], 1) for i, identity=0)
    u, v = reduce(add, (x[i], 1) for i, identity=(x[0], 0))
    y[i] = reduce(add, (x[j], 1) for j, identity=(0, 0))
}

#> combiner_items.k:4:50: error: the identity has 1 item, but the values have 2
#>         s, t = reduce(add, (x[i], 1) for i, identity=0)
#>                                                      ^
#> combiner_items.k:5:50: error: the identity must be known at compile time
#>         u, v = reduce(add, (x[i], 1) for i, identity=(x[0], 0))
#>                                                      ^^^^^^^^^
#>   hint: use literals, such as `-inf`
#> combiner_items.k:6:12: error: a tuple cannot stand here
#>         y[i] = reduce(add, (x[j], 1) for j, identity=(0, 0))
#>                ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
#>   hint: name its items first, as in `a, b = ...`
