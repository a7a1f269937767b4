kernel topk_softmax[K = 8](logits: f32[T, X]) -> (weight: f32[T, K], expert: i32[T, K]) {
    expert[t, k] = argmax(logits[t, e] for e, rank=k)
    top[t, k in 0..K] = max(logits[t, e] for e, rank=k)
    weight[t, k] = exp(top[t, k] - logsumexp(top[t, j] for j))
}
