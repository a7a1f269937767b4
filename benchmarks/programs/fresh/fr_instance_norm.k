kernel instance_norm(x: f32[B, C, H, W], w: f32[C], bias: f32[C]) -> (y: f32[B, C, H, W]) {
    centre[b, c] = mean(x[b, c, i, j] for i, j)
    spread[b, c] = mean((x[b, c, i, j] - centre[b, c]) ** 2 for i, j)
    y[b, c, i, j] = (x[b, c, i, j] - centre[b, c]) * rsqrt(spread[b, c] + 1e-5) * w[c] + bias[c]
}
