import "../norms/rows.k"

# The backward pass draws the mask again, so none is saved.
kernel dropout_add_norm(
    x: bf16[M, N],
    residual: bf16[M, N],
    w: bf16[N],
    seed: i64,
    p: f32 = 0.1,
) -> (y: bf16[M, N], h: bf16[M, N]) {
    h[m, n] = where(uniform(seed, n, m) < p, 0, x[m, n] / (1 - p)) + residual[m, n]
    y = rmsnorm(h, w)
}
