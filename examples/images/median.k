kernel median[E = u8, R = 1](img: E[H, W]) -> (y: E[H, W]) {
    y[i, j] = max(img.clamp[i + a, j + b] for a in -R..=R, b in -R..=R, rank=2 * R * (R + 1))
}
