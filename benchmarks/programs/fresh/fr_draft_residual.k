# What speculative decoding samples from once it has rejected a draft's token.
kernel draft_residual(target: f32[B, V], draft: f32[B, V]) -> (p: f32[B, V]) {
    rest[b, v] = max(target[b, v] - draft[b, v], 0)
    total[b] = sum(rest[b, v] for v)
    p[b, v] = rest[b, v] / total[b]
}
