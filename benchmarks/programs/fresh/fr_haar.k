# One level of the Haar wavelet transform of images.
kernel haar(x: f16[B, 2 * H, 2 * W]) -> (bands: f16[B, 4, H, W]) {
    forall b, i in 0..H, j in 0..W {
        p = x[b, 2 * i, 2 * j]
        q = x[b, 2 * i, 2 * j + 1]
        r = x[b, 2 * i + 1, 2 * j]
        s = x[b, 2 * i + 1, 2 * j + 1]
        bands[b, 0, i, j] = (p + q + r + s) / 2
        bands[b, 1, i, j] = (p + q - r - s) / 2
        bands[b, 2, i, j] = (p - q + r - s) / 2
        bands[b, 3, i, j] = (p - q - r + s) / 2
    }
}
