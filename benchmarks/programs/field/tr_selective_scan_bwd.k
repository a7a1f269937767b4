# Of examples/sequences/selective_scan.k. The states are computed again.
kernel selective_scan_bwd[S = 16](
    dy: bf16[B, T, C],
    x: bf16[B, T, C],
    step: bf16[B, T, C],
    rate: f32[C, S],
    write: bf16[B, T, S],
    read: bf16[B, T, S],
    skip: f32[C],
) -> (
    dx: bf16[B, T, C],
    dstep: bf16[B, T, C],
    drate: f32[C, S],
    dwrite: f32[B, T, S],
    dread: f32[B, T, S],
    dskip: f32[C],
) {
    u[b, t, c, s] = step[b, t, c] * x[b, t, c] * write[b, t, s]
    h[b, t, c, s] = linrec(exp(step[b, t, c] * rate[c, s]), u[b, t, c, s], along=t)
    g[b, t, c, s] = linrec(
        exp(step.clamp[b, t + 1, c] * rate[c, s]),
        dy[b, t, c] * read[b, t, s],
        along=t,
        reverse=true
    )
    da[b, t, c, s] = g[b, t, c, s] * (h[b, t, c, s] - u[b, t, c, s])
    du[b, t, c] = sum(g[b, t, c, s] * write[b, t, s] for s)
    dx[b, t, c] = du[b, t, c] * step[b, t, c] + dy[b, t, c] * skip[c]
    dstep[b, t, c] = du[b, t, c] * x[b, t, c] + sum(da[b, t, c, s] * rate[c, s] for s)
    drate[c, s] = sum(da[b, t, c, s] * step[b, t, c] for b, t)
    dwrite[b, t, s] = sum(g[b, t, c, s] * step[b, t, c] * x[b, t, c] for c)
    dread[b, t, s] = sum(h[b, t, c, s] * dy[b, t, c] for c)
    dskip[c] = sum(dy[b, t, c] * x[b, t, c] for b, t)
}
