kernel min_p(inout logits: f32[B, V], temperature: f32[B], p: f32[B]) {
    cut[b] = max(logits[b, v] / temperature[b] for v) + log(p[b])
    logits[b, v] = where(
        logits[b, v] / temperature[b] < cut[b], -inf, logits[b, v] / temperature[b]
    )
}
