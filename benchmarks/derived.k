# The forward passes of the backward kernels that the field set spells out.

kernel add_rmsnorm(
    x: bf16[M, N],
    residual: bf16[M, N],
    w: bf16[N],
) -> (y: bf16[M, N], total: bf16[M, N]) {
    total[m, n] = x[m, n] + residual[m, n]
    inv[m] = rsqrt(mean(total[m, n] ** 2 for n) + 1e-6)
    y[m, n] = total[m, n] * inv[m] * w[n]
}

kernel dyt(x: bf16[M, N], alpha: f32[], gamma: f32[N], beta: f32[N]) -> (y: bf16[M, N]) {
    y[m, n] = tanh(alpha * x[m, n]) * gamma[n] + beta[n]
}

kernel mingru(k: bf16[B, T, C], v: bf16[B, T, C]) -> (h: bf16[B, T, C]) {
    z[b, t, c] = sigmoid(k[b, t, c])
    h[b, t, c] = linrec(1 - z[b, t, c], z[b, t, c] * v[b, t, c], along=t)
}

kernel conv[K = 4](x: bf16[B, T, C], w: f32[K, C], bias: f32[C]) -> (y: bf16[B, T, C]) {
    forall b, t, c {
        u = sum(w[k, c] * x.fill(0)[b, t + k - (K - 1), c] for k) + bias[c]
        y[b, t, c] = u * sigmoid(u)
    }
}

kernel embedding(table: bf16[V, D], ids: i64[T]) -> (y: bf16[T, D]) {
    y[t, d] = table[ids[t], d]
}
