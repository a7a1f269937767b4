fn e2m1(v) {
    a = abs(v)
    (
        (a > 0.25)
        + (a >= 0.75)
        + (a > 1.25)
        + (a >= 1.75)
        + (a > 2.5)
        + (a >= 3.5)
        + (a > 5)
        + 8 * (v < 0)
    )
}

# The scales are in the 128 x 4 tiles that Blackwell's block-scaled products read.
kernel nvfp4(x: bf16[M, N], gain: f32[]) -> (
    q: u8[M, N // 2],
    tiles: f8e4m3[(M + 127) // 128, N // 64, 32, 4, 4],
) {
    require N % 64 == 0
    scale[m, g in 0..N // 16] = f8e4m3(max(abs(x[m, g * 16 + k]) for k in 0..16) * gain / 6)
    tiles[m // 128, g // 4, m % 32, m % 128 // 32, g % 4] = scale[m, g]
    forall m, j {
        inv = where(scale[m, j // 8] == 0, 0, gain / scale[m, j // 8])
        q[m, j] = e2m1(x[m, 2 * j] * inv) | e2m1(x[m, 2 * j + 1] * inv) << 4
    }
}
