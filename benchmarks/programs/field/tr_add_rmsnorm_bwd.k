kernel add_rmsnorm_bwd(
    dy: bf16[M, N],
    dres: bf16[M, N],
    x: bf16[M, N],
    w: bf16[N],
    inv: f32[M],
) -> (dx: bf16[M, N], dw: f32[N]) {
    unit[m, n] = x[m, n] * inv[m]
    g[m, n] = dy[m, n] * w[n]
    stretch[m] = mean(g[m, n] * unit[m, n] for n)
    dx[m, n] = (g[m, n] - unit[m, n] * stretch[m]) * inv[m] + dres[m, n]
    dw[n] = sum(dy[m, n] * unit[m, n] for m)
}
