# Of layer_norm(x) * (1 + scale) + shift, where each image has its own scale and shift.
kernel adaln_bwd(
    dy: bf16[B, T, N],
    x: bf16[B, T, N],
    scale: bf16[B, N],
    mu: f32[B, T],
    inv: f32[B, T],
) -> (dx: bf16[B, T, N], dscale: f32[B, N], dshift: f32[B, N]) {
    unit[b, t, n] = (x[b, t, n] - mu[b, t]) * inv[b, t]
    g[b, t, n] = dy[b, t, n] * (1 + scale[b, n])
    forall b, t {
        drift = mean(g[b, t, n] for n)
        stretch = mean(g[b, t, n] * unit[b, t, n] for n)
        dx[b, t, n] = (g[b, t, n] - drift - unit[b, t, n] * stretch) * inv[b, t]
    }
    dscale[b, n] = sum(dy[b, t, n] * unit[b, t, n] for t)
    dshift[b, n] = sum(dy[b, t, n] for t)
}
