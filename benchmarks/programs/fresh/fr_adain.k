# An instance norm with a scale and a shift for each image and channel.
kernel adain(x: f16[B, C, H, W], style: f32[B, 2, C]) -> (y: f16[B, C, H, W]) {
    mu[b, c] = mean(x[b, c, h, w] for h, w)
    inv[b, c] = rsqrt(mean((x[b, c, h, w] - mu[b, c]) ** 2 for h, w) + 1e-5)
    y[b, c, h, w] = (x[b, c, h, w] - mu[b, c]) * inv[b, c] * style[b, 0, c] + style[b, 1, c]
}
