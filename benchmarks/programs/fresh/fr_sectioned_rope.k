# Rotary embedding for video: the frequencies are split between time, height and width.
kernel sectioned_rope(
    x: bf16[T, H, 128],
    pos: i64[3, T],
    cache: f32[P, 128],
) -> (y: bf16[T, H, 128]) {
    forall t, h, d in 0..64 {
        p = pos[where(d < 16, 0, where(d < 40, 1, 2)), t]
        y[t, h, d] = x[t, h, d] * cache[p, d] - x[t, h, d + 64] * cache[p, d + 64]
        y[t, h, d + 64] = x[t, h, d + 64] * cache[p, d] + x[t, h, d] * cache[p, d + 64]
    }
}
