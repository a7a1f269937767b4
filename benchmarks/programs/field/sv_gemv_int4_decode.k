kernel gemv_int4[G = 128](x: bf16[K], w: i32[N, K // 8], scale: bf16[N, K // G]) -> (y: bf16[N]) {
    require K % G == 0
    y[n] = sum(x[k] * ((w[n, k // 8] >> k % 8 * 4 & 15) - 8) * scale[n, k // G] for k)
}
