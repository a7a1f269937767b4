# Normalizes each sequence's advantages, over the tokens that count.
kernel whiten(x: f32[B, T], counts: bool[B, T]) -> (y: f32[B, T]) {
    centre[b] = mean(x[b, t] for t if counts[b, t])
    spread[b] = mean((x[b, t] - centre[b]) ** 2 for t if counts[b, t])
    y[b, t] = where(counts[b, t], (x[b, t] - centre[b]) * rsqrt(spread[b] + 1e-8), 0)
}
