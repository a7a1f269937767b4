# RMS norm, then fp8 quantization with one scale for each token.
kernel rmsnorm_fp8[E = bf16](
    x: E[..., N],
    w: E[N],
    eps: f32 = 1e-6,
) -> (q: f8e4m3[..., N], scale: f32[...]) {
    inv[...] = rsqrt(mean(x[..., n] ** 2 for n) + eps)
    v[..., n] = x[..., n] * inv[...] * w[n]
    scale[...] = max(max(abs(v[..., n]) for n), 1e-10) / largest(f8e4m3)
    q[..., n] = v[..., n] / scale[...]
}
