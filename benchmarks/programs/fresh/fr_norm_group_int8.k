# A residual and a norm, quantized in groups of 128.
kernel norm_group_int8(x: bf16[T, N], skip: bf16[T, N], w: bf16[N]) -> (
    total: bf16[T, N],
    q: i8[T, N],
    scale: f32[T, N // 128],
) {
    require N % 128 == 0
    total[t, n] = x[t, n] + skip[t, n]
    unit[t, n] = total[t, n] * rsqrt(mean(total[t, k] ** 2 for k) + 1e-6) * w[n]
    scale[t, g] = max(abs(unit[t, 128 * g + k]) for k in 0..128) / 127
    q[t, n] = i8(round(unit[t, n] / scale[t, n // 128]))
}
