# The gradients of y = layer_norm(x) * w + b, given that of y.
kernel layer_norm_backward[E = bf16](
    dy: E[M, N],
    x: E[M, N],
    w: E[N],
    eps: f32 = 1e-5,
) -> (dx: E[M, N], dw: E[N], db: E[N]) {
    centre[m] = mean(x[m, n] for n)
    inv[m] = rsqrt(mean((x[m, n] - centre[m]) ** 2 for n) + eps)
    unit[m, n] = (x[m, n] - centre[m]) * inv[m]
    g[m, n] = dy[m, n] * w[n]
    drift[m] = mean(g[m, n] for n)
    stretch[m] = mean(g[m, n] * unit[m, n] for n)
    dx[m, n] = (g[m, n] - drift[m] - unit[m, n] * stretch[m]) * inv[m]
    dw[n] = sum(dy[m, n] * unit[m, n] for m)
    db[n] = sum(dy[m, n] for m)
}
