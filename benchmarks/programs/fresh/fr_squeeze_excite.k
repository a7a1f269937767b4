# Each channel, gated by its own mean.
kernel squeeze_excite(x: f16[B, C, H, W], w: f32[C], bias: f32[C]) -> (y: f16[B, C, H, W]) {
    gate[b, c] = sigmoid(mean(x[b, c, h, k] for h, k) * w[c] + bias[c])
    y[b, c, h, k] = x[b, c, h, k] * gate[b, c]
}
