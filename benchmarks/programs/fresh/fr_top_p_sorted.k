# Keeps the first probabilities of a sorted row until they add up to p, and scales them to add up to 1.
kernel top_p_sorted(probs: f32[B, V], p: f32[B]) -> (y: f32[B, V]) {
    before[b, v] = cumsum(probs[b, v], along=v, exclusive=true)
    kept[b, v] = where(before[b, v] < p[b], probs[b, v], 0)
    y[b, v] = kept[b, v] / sum(kept[b, u] for u)
}
