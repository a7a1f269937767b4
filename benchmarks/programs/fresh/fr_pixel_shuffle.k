# Doubles an image's height and width from four times the channels, and applies PReLU.
kernel pixel_shuffle(x: f16[B, 4 * C, H, W], slope: f16[C]) -> (y: f16[B, C, 2 * H, 2 * W]) {
    forall b, c in 0..C, i in 0..2 * H, j in 0..2 * W {
        v = x[b, 4 * c + 2 * (i % 2) + j % 2, i // 2, j // 2]
        y[b, c, i, j] = where(v > 0, v, v * slope[c])
    }
}
