# MobileNet's downsampling: 3 x 3 with a stride of 2, and then ReLU6.
kernel strided_depthwise(
    x: f16[B, C, H, W],
    w: f16[C, 3, 3],
    bias: f16[C],
) -> (y: f16[B, C, (H + 1) // 2, (W + 1) // 2]) {
    y[b, c, i, j] = clamp(
        bias[c] + sum(x.fill(0)[b, c, 2 * i + p - 1, 2 * j + q - 1] * w[c, p, q] for p, q), 0, 6
    )
}
