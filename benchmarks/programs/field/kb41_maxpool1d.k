kernel maxpool1d[K = 8, S = 1, P = 4, D = 3](x: f32[B, C, L]) -> (
    y: f32[B, C, (L + 2 * P - D * (K - 1) - 1) // S + 1],
) {
    y[b, c, i] = max(x.fill(-inf)[b, c, i * S + k * D - P] for k in 0..K)
}
