kernel avgpool3d[K = 3, S = 2, P = 1](x: f32[B, C, T, H, W]) -> (
    y: f32[B, C, (T + 2 * P - K) // S + 1, (H + 2 * P - K) // S + 1, (W + 2 * P - K) // S + 1],
) {
    y[b, c, t, i, j] = mean(
        x.fill(0)[b, c, t * S + r - P, i * S + p - P, j * S + q - P]
        for r in 0..K, p in 0..K, q in 0..K
    )
}
