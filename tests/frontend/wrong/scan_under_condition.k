kernel k(x: f32[N]) -> (y: f32[N]) {
    forall i {
        if x[i] > 0 {
            y[i] = cumsum(x[i], along=i)
        }
    }
}

#> scan_under_condition.k:4:39: error: this scan stands under a condition that depends on `i`
#>                 y[i] = cumsum(x[i], along=i)
#>                                           ^
#>   hint: name the scan before the condition, or move the condition into it: `where(c, v, 0)`
