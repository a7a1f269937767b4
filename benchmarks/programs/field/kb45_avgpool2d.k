kernel avgpool2d[K = 11](x: f32[B, C, H, W]) -> (y: f32[B, C, H // K, W // K]) {
    y[b, c, i, j] = mean(x[b, c, i * K + p, j * K + q] for p in 0..K, q in 0..K)
}
