# The strength of an image's edges.
kernel sobel(x: u8[B, H, W]) -> (y: f32[B, H, W]) {
    across: i32[B, H, W]
    down: i32[B, H, W]
    across[b, i, j] = sum(x.clamp[b, i + p, j + q] * q * (2 - abs(p)) for p in -1..2, q in -1..2)
    down[b, i, j] = sum(x.clamp[b, i + p, j + q] * p * (2 - abs(q)) for p in -1..2, q in -1..2)
    y[b, i, j] = sqrt(across[b, i, j] * across[b, i, j] + down[b, i, j] * down[b, i, j])
}
