# A layer norm, quantized with a scale for each token.
kernel layernorm_int8(
    x: bf16[T, N],
    weight: f32[N],
    bias: f32[N],
    eps: f32 = 1e-5,
) -> (q: i8[T, N], scale: f32[T]) {
    mu[t] = mean(x[t, n] for n)
    inv[t] = rsqrt(mean((x[t, n] - mu[t]) ** 2 for n) + eps)
    y[t, n] = (x[t, n] - mu[t]) * inv[t] * weight[n] + bias[n]
    scale[t] = max(abs(y[t, n]) for n) / 127
    q[t, n] = i8(round(y[t, n] / scale[t]))
}
