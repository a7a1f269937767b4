# Windows of 8, with a padding of 4 that counts as zeros.
kernel avgpool1d(x: f32[B, C, L]) -> (y: f32[B, C, L + 1]) {
    y[b, c, i] = mean(x.fill(0)[b, c, i + k] for k in -4..4)
}
