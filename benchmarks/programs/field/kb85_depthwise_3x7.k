kernel depthwise[KH, KW](
    x: f32[B, C, H, W],
    w: f32[C, 1, KH, KW],
) -> (y: f32[B, C, H - KH + 1, W - KW + 1]) {
    y[b, c, i, j] = sum(x[b, c, i + p, j + q] * w[c, 0, p, q] for p, q)
}
