# A norm of a branch's output, the residual, and the next branch's norm.
kernel sandwich_norm(
    x: bf16[T, N],
    skip: bf16[T, N],
    a: bf16[N],
    b: bf16[N],
) -> (h: bf16[T, N], y: bf16[T, N]) {
    h[t, n] = skip[t, n] + x[t, n] * rsqrt(mean(x[t, k] ** 2 for k) + 1e-6) * (1 + a[n])
    y[t, n] = h[t, n] * rsqrt(mean(h[t, k] ** 2 for k) + 1e-6) * (1 + b[n])
}
