kernel median(x: f32[H, W]) -> (y: f32[H, W]) {
    y[i, j] = max(x.clamp[i + a, j + b] for a in -1..=1, b in -1..=1, rank=4)
}
