# The memory-bound steps of a Llama layer. llama.py swaps them into a model.

kernel norm[E = bf16](x: E[..., N], w: E[N], eps: f32) -> (y: E[..., N]) {
    inv[...] = rsqrt(mean(x[..., n] ** 2 for n) + eps)
    y[..., n] = x[..., n] * inv[...] * w[n]
}

# Both halves of a row of cos or sin are the same, so only the first is read.
kernel rotate[E = bf16, D = 128](
    x: E[B, T, H, D],
    cos: E[B, T, D],
    sin: E[B, T, D],
) -> (y: E[B, T, H, D]) {
    require D % 2 == 0
    half = D // 2
    forall b, t, h, d in 0..half {
        low = x[b, t, h, d]
        high = x[b, t, h, d + half]
        y[b, t, h, d] = low * cos[b, t, d] - high * sin[b, t, d]
        y[b, t, h, d + half] = high * cos[b, t, d] + low * sin[b, t, d]
    }
}

kernel swiglu[E = bf16](gate: E[..., N], up: E[..., N]) -> (y: E[..., N]) {
    y[..., n] = gate[..., n] * sigmoid(gate[..., n]) * up[..., n]
}
