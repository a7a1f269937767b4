# RWKV's three mixes of each token with the one before it.
kernel token_shift(x: bf16[B, T, C], mix: f32[3, C]) -> (y: bf16[3, B, T, C]) {
    y[i, b, t, c] = x[b, t, c] + (x.fill(0)[b, t - 1, c] - x[b, t, c]) * mix[i, c]
}
