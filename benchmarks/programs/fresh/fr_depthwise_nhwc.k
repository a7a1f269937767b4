# A padded depthwise convolution of a channels-last image.
kernel depthwise_nhwc[K = 5](
    x: bf16[B, H, W, C],
    w: bf16[K, K, C],
    bias: bf16[C],
) -> (y: bf16[B, H, W, C]) {
    y[b, i, j, c] = (
        bias[c] + sum(x.fill(0)[b, i + p - K // 2, j + q - K // 2, c] * w[p, q, c] for p, q)
    )
}
