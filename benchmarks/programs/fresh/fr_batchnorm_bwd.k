kernel batchnorm_bwd(
    dy: f32[B, C, H, W],
    x: f32[B, C, H, W],
    weight: f32[C],
    mu: f32[C],
    inv: f32[C],
) -> (dx: f32[B, C, H, W], dweight: f32[C], dbias: f32[C]) {
    unit[b, c, h, w] = (x[b, c, h, w] - mu[c]) * inv[c]
    dbias[c] = sum(dy[b, c, h, w] for b, h, w)
    dweight[c] = sum(dy[b, c, h, w] * unit[b, c, h, w] for b, h, w)
    dx[b, c, h, w] = (
        weight[c]
        * inv[c]
        * (dy[b, c, h, w] - (dbias[c] + unit[b, c, h, w] * dweight[c]) / (B * H * W))
    )
}
