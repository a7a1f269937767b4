kernel total(x: f32[B, M, N]) -> (y: f32[B, 1, N]) {
    y[b, 0, n] = sum(x[b, m, n] for m)
}
