# Layers whose backward passes are derived.

kernel add_rmsnorm[E = bf16](
    x: E[M, N],
    residual: E[M, N],
    w: E[N],
) -> (y: E[M, N], total: E[M, N]) {
    total[m, n] = x[m, n] + residual[m, n]
    inv[m] = rsqrt(mean(total[m, n] ** 2 for n) + 1e-6)
    y[m, n] = total[m, n] * inv[m] * w[n]
}

kernel layer_norm[E = bf16](x: E[M, N], w: E[N], b: E[N]) -> (y: E[M, N]) {
    centre[m] = mean(x[m, n] for n)
    inv[m] = rsqrt(mean((x[m, n] - centre[m]) ** 2 for n) + 1e-5)
    y[m, n] = (x[m, n] - centre[m]) * inv[m] * w[n] + b[n]
}

kernel swiglu[E = bf16](gate: E[M, N], up: E[M, N]) -> (y: E[M, N]) {
    y[m, n] = gate[m, n] * sigmoid(gate[m, n]) * up[m, n]
}

kernel qk_norm_rope[E = bf16, D = 128](
    x: E[T, H, D],
    w: E[D],
    cos: f32[T, D // 2],
    sin: f32[T, D // 2],
) -> (y: E[T, H, D]) {
    half = D // 2
    inv[t, h] = rsqrt(mean(x[t, h, d] ** 2 for d) + 1e-6)
    unit[t, h, d] = x[t, h, d] * inv[t, h] * w[d]
    forall t, h, d in 0..half {
        y[t, h, d] = unit[t, h, d] * cos[t, d] - unit[t, h, d + half] * sin[t, d]
        y[t, h, d + half] = unit[t, h, d + half] * cos[t, d] + unit[t, h, d] * sin[t, d]
    }
}

kernel cross_entropy[E = bf16](logits: E[M, V], target: i64[M]) -> (loss: f32[M]) {
    loss[m] = logsumexp(logits[m, v] for v) - logits[m, target[m]]
}

kernel group_norm[E = bf16](x: E[B, G, C, S], w: E[G, C], b: E[G, C]) -> (y: E[B, G, C, S]) {
    centre[i, g] = mean(x[i, g, c, s] for c, s)
    inv[i, g] = rsqrt(mean((x[i, g, c, s] - centre[i, g]) ** 2 for c, s) + 1e-5)
    y[i, g, c, s] = (x[i, g, c, s] - centre[i, g]) * inv[i, g] * w[g, c] + b[g, c]
}

kernel causal_conv[E = bf16, K = 4](x: E[B, T, C], w: E[K, C]) -> (y: E[B, T, C]) {
    y[b, t, c] = sum(w[k, c] * x.fill(0)[b, t + k - (K - 1), c] for k)
}

kernel recurrence[E = bf16](a: E[B, T, C], x: E[B, T, C]) -> (h: E[B, T, C]) {
    h[b, t, c] = linrec(a[b, t, c], x[b, t, c], along=t)
}

kernel selective_scan[E = bf16, N = 16](
    x: E[B, T, C],
    step: E[B, T, C],
    decay: f32[C, N],
    write: E[B, T, N],
    read: E[B, T, N],
) -> (y: E[B, T, C]) {
    h[b, t, c, n] = linrec(
        exp(step[b, t, c] * decay[c, n]), step[b, t, c] * x[b, t, c] * write[b, t, n], along=t
    )
    y[b, t, c] = sum(h[b, t, c, n] * read[b, t, n] for n)
}

kernel embedding_bag[E = f32](table: E[V, D], ids: i64[B, K]) -> (y: E[B, D]) {
    y[b, d] = sum(table[ids[b, k], d] for k)
}
