kernel top_k_mask(logits: bf16[B, V], k: i32[B]) -> (masked: bf16[B, V]) {
    cut[b] = max(logits[b, v] for v, rank=k[b] - 1)
    masked[b, v] = where(logits[b, v] >= cut[b], logits[b, v], -inf)
}
