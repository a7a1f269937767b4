kernel dyt_bwd(
    dy: bf16[M, N],
    x: bf16[M, N],
    alpha: f32[],
    gamma: f32[N],
) -> (dx: bf16[M, N], dalpha: f32[], dgamma: f32[N], dbeta: f32[N]) {
    t[m, n] = tanh(alpha * x[m, n])
    g[m, n] = dy[m, n] * gamma[n] * (1 - t[m, n] ** 2)
    dx[m, n] = g[m, n] * alpha
    dalpha = sum(g[m, n] * x[m, n] for m, n)
    dgamma[n] = sum(dy[m, n] * t[m, n] for m)
    dbeta[n] = sum(dy[m, n] for m)
}
