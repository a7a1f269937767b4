kernel mxfp4_dequant(q: f4e2m1[M, N], power: f8e8m0[M, N // 32]) -> (w: bf16[M, N]) {
    require N % 32 == 0
    w[m, n] = q[m, n] * power[m, n // 32]
}
