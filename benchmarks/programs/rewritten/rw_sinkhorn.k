kernel sinkhorn[C = 4](x: f32[T, C, C], eps: f32 = 1e-6) -> (y: f32[T, C, C]) {
    y[t, i, j] = exp(x[t, i, j] - logsumexp(x[t, i, k] for k)) + eps
    y[t, i, j] = y[t, i, j] / (sum(y[t, k, j] for k) + eps)
    for step in 0..19 {
        y[t, i, j] = y[t, i, j] / (sum(y[t, i, k] for k) + eps)
        y[t, i, j] = y[t, i, j] / (sum(y[t, k, j] for k) + eps)
    }
}
