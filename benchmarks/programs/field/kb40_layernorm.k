kernel layernorm(
    x: f32[B, C, H, W],
    weight: f32[C, H, W],
    bias: f32[C, H, W],
    eps: f32 = 1e-5,
) -> (y: f32[B, C, H, W]) {
    mu[b] = mean(x[b, c, h, w] for c, h, w)
    var[b] = mean((x[b, c, h, w] - mu[b]) ** 2 for c, h, w)
    y[b, c, h, w] = (x[b, c, h, w] - mu[b]) * rsqrt(var[b] + eps) * weight[c, h, w] + bias[c, h, w]
}
