# An eighth of the channels come from the next frame, and another eighth from the last.
kernel temporal_shift(x: f16[B, T, C, H, W]) -> (y: f16[B, T, C, H, W]) {
    forall b, t, c {
        step = where(c < C // 8, 1, where(c < C // 4, -1, 0))
        y[b, t, c, h, w] = x.fill(0)[b, t + step, c, h, w]
    }
}
