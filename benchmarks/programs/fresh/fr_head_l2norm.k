# Queries and keys of unit length for each head, as in gated linear attention.
kernel head_l2norm(qk: bf16[T, 2, H, D]) -> (q: bf16[T, H, D], k: bf16[T, H, D]) {
    inv[t, i, h] = rsqrt(sum(qk[t, i, h, d] ** 2 for d) + 1e-6)
    q[t, h, d] = qk[t, 0, h, d] * inv[t, 0, h] * rsqrt(D)
    k[t, h, d] = qk[t, 1, h, d] * inv[t, 1, h]
}
