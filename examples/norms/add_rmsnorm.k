# Adds x to the residual stream, and normalises the sum.
kernel add_rmsnorm[E = bf16](
    x: E[..., N],
    residual: E[..., N],
    w: E[N],
    eps: f32 = 1e-6,
) -> (y: E[..., N], total: E[..., N]) {
    total[..., n] = x[..., n] + residual[..., n]
    inv[...] = rsqrt(mean(total[..., n] ** 2 for n) + eps)
    y[..., n] = total[..., n] * inv[...] * w[n]
}

# The same in place: the sum replaces the residual, and the normalised sum replaces x.
kernel add_rmsnorm_inplace[E = bf16](
    inout x: E[..., N],
    inout residual: E[..., N],
    w: E[N],
    eps: f32 = 1e-6,
) {
    residual[..., n] = x[..., n] + residual[..., n]
    inv[...] = rsqrt(mean(residual[..., n] ** 2 for n) + eps)
    x[..., n] = residual[..., n] * inv[...] * w[n]
}
