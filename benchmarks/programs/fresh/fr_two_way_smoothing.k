# The sum of two exponential moving averages, one in each direction of time.
kernel two_way_smoothing(x: f32[B, C, T], keep: f32[C]) -> (y: f32[B, C, T]) {
    fresh[b, c, t] = (1 - keep[c]) * x[b, c, t]
    past[b, c, t] = linrec(keep[c], fresh[b, c, t], along=t)
    future[b, c, t] = linrec(keep[c], fresh[b, c, t], along=t, reverse=true)
    y[b, c, t] = past[b, c, t] + future[b, c, t]
}
