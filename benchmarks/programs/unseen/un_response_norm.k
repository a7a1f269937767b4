# Local response normalization over five neighbouring channels.
kernel response_norm(x: f16[B, C, H, W]) -> (y: f16[B, C, H, W]) {
    energy[b, c in 0..C, h, w] = mean(x.fill(0)[b, c + k, h, w] ** 2 for k in -2..=2)
    y[b, c, h, w] = x[b, c, h, w] / (2 + 0.1 * energy[b, c, h, w]) ** 0.75
}
