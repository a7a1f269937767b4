# Writes keys to their slots in fp8, with one scale for each head.
kernel fp8_cache_write(
    key: bf16[T, H, D],
    slot: i64[T],
    inout cache: f8e4m3[S, H, D],
    inout scale: f32[S, H],
) {
    forall t, h {
        step = max(abs(key[t, h, d]) for d) / 448
        scale[slot[t], h] = step
        cache[slot[t], h, d] = key[t, h, d] / step
    }
}
