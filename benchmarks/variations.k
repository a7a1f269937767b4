# Relatives of the examples that the default plans were not tuned for.

kernel transpose_scaled(x: bf16[M, N], scale: f32[M]) -> (y: bf16[N, M]) {
    y[n, m] = x[m, n] * scale[m]
}

kernel box_mean(img: f32[H, W]) -> (out: f32[H, W]) {
    out[y, x] = mean(img.reflect[y + dy, x + dx] for dy in -2..=2, dx in -2..=2)
}

kernel column_mean[E = bf16](x: E[M, N]) -> (y: f32[N]) {
    y[n] = mean(x[m, n] for m)
}

kernel running_mean(x: f32[M, N]) -> (y: f32[M, N]) {
    y[m, n] = cumsum(x[m, n], along=n) / (n + 1)
}

kernel layer_norm[E = bf16](x: E[M, N], w: E[N], b: E[N]) -> (y: E[M, N]) {
    centre[m] = mean(x[m, n] for n)
    inv[m] = rsqrt(mean((x[m, n] - centre[m]) ** 2 for n) + 1e-5)
    y[m, n] = (x[m, n] - centre[m]) * inv[m] * w[n] + b[n]
}

kernel log_softmax[E = bf16](x: E[M, N]) -> (y: E[M, N]) {
    lse[m] = logsumexp(x[m, n] for n)
    y[m, n] = x[m, n] - lse[m]
}
