# Of an RMS norm of each head, with one weight for all heads. The statistic is computed again.
kernel head_norm_bwd(
    dy: bf16[T, H, D],
    x: bf16[T, H, D],
    w: f32[D],
    eps: f32 = 1e-6,
) -> (dx: bf16[T, H, D], dw: f32[D]) {
    inv[t, h] = rsqrt(mean(x[t, h, d] ** 2 for d) + eps)
    dot[t, h] = mean(dy[t, h, d] * w[d] * x[t, h, d] for d)
    dx[t, h, d] = inv[t, h] * (dy[t, h, d] * w[d] - x[t, h, d] * dot[t, h] * inv[t, h] ** 2)
    dw[d] = sum(dy[t, h, d] * x[t, h, d] * inv[t, h] for t, h)
}
