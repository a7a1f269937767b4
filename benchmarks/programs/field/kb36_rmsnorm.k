kernel rmsnorm(x: f32[B, C, H, W], eps: f32 = 1e-5) -> (y: f32[B, C, H, W]) {
    rms[b, h, w] = sqrt(mean(x[b, c, h, w] ** 2 for c) + eps)
    y[b, c, h, w] = x[b, c, h, w] / rms[b, h, w]
}
