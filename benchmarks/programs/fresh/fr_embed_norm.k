# The input layer of an encoder: three embeddings, added and normalized.
kernel embed_norm(
    token: i64[B, T],
    part: i64[B, T],
    words: bf16[V, D],
    places: bf16[T, D],
    parts: bf16[2, D],
    w: bf16[D],
    bias: bf16[D],
) -> (y: bf16[B, T, D]) {
    e[b, t, d] = words[token[b, t], d] + places[t, d] + parts[part[b, t], d]
    centre[b, t] = mean(e[b, t, d] for d)
    spread[b, t] = mean((e[b, t, d] - centre[b, t]) ** 2 for d)
    y[b, t, d] = (e[b, t, d] - centre[b, t]) * rsqrt(spread[b, t] + 1e-5) * w[d] + bias[d]
}
