# A gradient, scaled by the outer product of its rows' and columns' mean squares.
kernel adafactor(g: f32[M, N]) -> (update: f32[M, N]) {
    row[m] = mean(g[m, n] ** 2 for n)
    column[n] = mean(g[m, n] ** 2 for m)
    overall = mean(row[m] for m)
    update[m, n] = g[m, n] * rsqrt(row[m] / overall) * rsqrt(column[n])
}
