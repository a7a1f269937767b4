# The end of a ResNet's stem: ReLU, then 3 x 3 pooling with a stride of 2.
kernel relu_maxpool2d(x: f32[B, C, H, W]) -> (y: f32[B, C, (H + 1) // 2, (W + 1) // 2]) {
    active[b, c, h, w] = max(x[b, c, h, w], 0)
    y[b, c, i, j] = max(active.fill(-inf)[b, c, 2 * i + p, 2 * j + q] for p in -1..=1, q in -1..=1)
}
