fn dsilu(u) = sigmoid(u) * (1 + u * (1 - sigmoid(u)))

# Of silu(causal depthwise convolution + bias).
kernel conv_bwd[K = 4](
    dy: bf16[B, T, C],
    x: bf16[B, T, C],
    w: f32[K, C],
    bias: f32[C],
) -> (dx: bf16[B, T, C], dw: f32[K, C], dbias: f32[C]) {
    g[b, t, c] = (
        dy[b, t, c] * dsilu(sum(w[k, c] * x.fill(0)[b, t + k - (K - 1), c] for k) + bias[c])
    )
    dx[b, t, c] = sum(w[k, c] * g.fill(0)[b, t - k + (K - 1), c] for k)
    dw[k, c] = sum(g[b, t, c] * x.fill(0)[b, t + k - (K - 1), c] for b, t)
    dbias[c] = sum(g[b, t, c] for b, t)
}
