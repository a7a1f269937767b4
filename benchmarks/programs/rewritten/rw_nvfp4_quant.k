kernel nvfp4(x: bf16[M, N], gain: f32[]) -> (
    q: f4e2m1[M, N],
    tiles: f8e4m3[(M + 127) // 128, N // 64, 32, 4, 4],
) {
    require N % 64 == 0
    scale[m, g in 0..N // 16] = f8e4m3(max(abs(x[m, g * 16 + k]) for k in 0..16) * gain / 6)
    tiles[m // 128, g // 4, m % 32, m % 128 // 32, g % 4] = scale[m, g]
    q[m, n] = x[m, n] * where(scale[m, n // 16] == 0, 0, gain / scale[m, n // 16])
}
