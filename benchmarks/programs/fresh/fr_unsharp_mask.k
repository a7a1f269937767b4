# Sharpens images by their difference from a separable 5 x 5 blur.
kernel unsharp_mask(x: f32[B, H, W], taps: f32[5]) -> (y: f32[B, H, W]) {
    across[b, i, j in 0..W] = sum(taps[k] * x.clamp[b, i, j + k - 2] for k)
    blurred[b, i in 0..H, j] = sum(taps[k] * across.clamp[b, i + k - 2, j] for k)
    y[b, i, j] = clamp(x[b, i, j] + 1.5 * (x[b, i, j] - blurred[b, i, j]), 0, 1)
}
