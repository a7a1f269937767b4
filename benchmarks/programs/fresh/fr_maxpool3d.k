# Windows of 3 x 3 x 3, with a stride of 2 and a padding of 1.
kernel maxpool3d(x: f16[B, C, D, H, W]) -> (
    y: f16[B, C, (D + 1) // 2, (H + 1) // 2, (W + 1) // 2],
) {
    y[b, c, k, i, j] = max(
        x.fill(-inf)[b, c, 2 * k + u, 2 * i + v, 2 * j + w]
        for u in -1..2, v in -1..2, w in -1..2
    )
}
