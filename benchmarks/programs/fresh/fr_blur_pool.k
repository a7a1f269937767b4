# Halves an image with a binomial filter, whose edge repeats.
kernel blur_pool(x: f32[B, C, H, W]) -> (y: f32[B, C, (H + 1) // 2, (W + 1) // 2]) {
    y[b, c, i, j] = sum(
        x.clamp[b, c, 2 * i + p, 2 * j + q] * (2 - abs(p)) * (2 - abs(q)) / 16
        for p in -1..2, q in -1..2
    )
}
