fn from_e2m1(code) {
    c = code & 7
    size = where(c < 4, c * 0.5, where(c == 7, 6, c - 2))
    where(code >= 8, -size, size)
}

kernel mxfp4_dequant(q: u8[M, N], power: u8[M, N // 16]) -> (w: bf16[M, 2 * N]) {
    require N % 16 == 0
    w[m, n] = from_e2m1(q[m, n // 2] >> n % 2 * 4 & 15) * bitcast(power[m, n // 32] << 23, f32)
}
