# Rotary position embedding, in place. Row pos[t] of the cache holds D/2 cosines, then D/2 sines.
kernel rope_inplace[E = bf16, D = 128](inout x: E[T, H, D], pos: i64[T], cache: E[P, D]) {
    require D % 2 == 0
    half = D // 2
    forall t in 0..T, h in 0..H, d in 0..half {
        p = where(pos[t] < 0, pos[t] + P, pos[t])  # a negative position counts from the end
        c = cache[p, d]
        s = cache[p, d + half]
        a = x[t, h, d]
        b = x[t, h, d + half]
        x[t, h, d] = a * c - b * s
        x[t, h, d + half] = b * c + a * s
    }
}
