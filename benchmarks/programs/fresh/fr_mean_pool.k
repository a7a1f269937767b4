# An embedding model's pooling: the mean of each packed sequence, scaled to unit length.
kernel mean_pool(x: bf16[T, D], start: i32[B + 1]) -> (y: f32[B, D]) {
    pooled[b in 0..B, d] = mean(x[t, d] for t in start[b]..start[b + 1])
    y[b, d] = pooled[b, d] * rsqrt(sum(pooled[b, k] ** 2 for k))
}
