kernel frobenius_norm(x: f32[B, C, H, W]) -> (y: f32[B, C, H, W]) {
    norm = sqrt(sum(x[b, c, i, j] ** 2 for b, c, i, j))
    y[b, c, i, j] = x[b, c, i, j] / norm
}
