kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        v = x[i]
        v = v * 2
        y[i] = v
    }
}

#> python_rebinding.k:4:9: error: `v` is already defined
#>             v = v * 2
#>             ^
#> python_rebinding.k:3:9: note: it is defined here
#>             v = x[i]
#>             ^
#>   hint: a value is named once: choose another name, pick with `where`, or keep a loop's state in a tensor
