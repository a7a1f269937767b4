# ConvNeXt's layer norm over the channels of a channels-first image.
kernel layernorm2d(
    x: bf16[B, C, H, W],
    weight: f32[C],
    bias: f32[C],
    eps: f32 = 1e-6,
) -> (y: bf16[B, C, H, W]) {
    mu[b, h, w] = mean(x[b, c, h, w] for c)
    centred[b, c, h, w] = x[b, c, h, w] - mu[b, h, w]
    inv[b, h, w] = rsqrt(mean(centred[b, c, h, w] ** 2 for c) + eps)
    y[b, c, h, w] = centred[b, c, h, w] * inv[b, h, w] * weight[c] + bias[c]
}
