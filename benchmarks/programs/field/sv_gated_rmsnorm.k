# Mamba-2's gated norm: the gate comes first, and each of the GROUPS parts of a row has its own mean square.
kernel gated_rmsnorm[GROUPS = 8](
    x: bf16[T, N],
    z: bf16[T, N],
    w: bf16[N],
    eps: f32 = 1e-5,
) -> (y: bf16[T, N]) {
    require N % GROUPS == 0
    size = N // GROUPS
    v[t, n] = x[t, n] * z[t, n] * sigmoid(z[t, n])
    inv[t, g in 0..GROUPS] = rsqrt(mean(v[t, g * size + k] ** 2 for k in 0..size) + eps)
    y[t, n] = v[t, n] * inv[t, n // size] * w[n]
}
