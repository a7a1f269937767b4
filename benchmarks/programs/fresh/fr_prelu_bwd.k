# Of a PReLU with one slope for each channel.
kernel prelu_bwd(
    dy: bf16[B, C, H, W],
    x: bf16[B, C, H, W],
    slope: f32[C],
) -> (dx: bf16[B, C, H, W], dslope: f32[C]) {
    dx[b, c, h, w] = dy[b, c, h, w] * where(x[b, c, h, w] > 0, 1, slope[c])
    dslope[c] = sum(dy[b, c, h, w] * min(x[b, c, h, w], 0) for b, h, w)
}
