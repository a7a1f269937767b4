# Scales lie in the tiles of 128 rows by 4 groups that `torch._scaled_mm` reads. Pass `tiles.flatten()`.

# `gain` scales the whole tensor so that its groups' scales suit f8e4m3.
kernel nvfp4(x: bf16[M, N], gain: f32[]) -> (
    q: f4e2m1[M, N],
    tiles: f8e4m3[(M + 127) // 128, N // 64, 32, 4, 4],
) {
    require N % 64 == 0
    scale[m, g in 0..N // 16] = f8e4m3(
        max(abs(x[m, 16 * g + k]) for k in 0..16) / largest(f4e2m1) * gain
    )
    q[m, n] = where(scale[m, n // 16] > 0, x[m, n] * (gain / scale[m, n // 16]), 0)
    tiles[r, c, i, j, k] = scale.fill(0)[128 * r + 32 * j + i, 4 * c + k]
}

kernel mxfp8(x: bf16[M, N]) -> (
    q: f8e4m3[M, N],
    tiles: f8e8m0[(M + 127) // 128, N // 128, 32, 4, 4],
) {
    require N % 128 == 0
    top[m, g in 0..N // 32] = max(abs(x[m, 32 * g + k]) for k in 0..32)
    scale[m, g] = pow2_ceil(max(top[m, g] / largest(f8e4m3), 2.0 ** -126))
    q[m, n] = x[m, n] / scale[m, n // 32]
    tiles[r, c, i, j, k] = scale.fill(1)[128 * r + 32 * j + i, 4 * c + k]
}
