import "../norms/rows.k"

# One token for each row, from those that are among its top k and in the nucleus of all its tokens.
kernel sample(logits: f32[B, V], top_k: i32[B], top_p: f32[B], seed: i64[]) -> (token: i64[B]) {
    p = softmax(logits)
    by_count[b] = max(p[b, v] for v, rank=top_k[b] - 1)
    by_mass[b] = max(p[b, v] for v, rank=top_p[b], weight=p[b, v])
    # The least of exponential waiting times wins with a chance that is proportional to its rate.
    token[b] = argmin(
        -log(uniform(seed, v, b)) / p[b, v]
        for v if p[b, v] >= max(by_count[b], by_mass[b])
    )
}
