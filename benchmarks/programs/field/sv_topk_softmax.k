kernel topk_softmax[K = 8](logits: f32[T, X]) -> (weight: f32[T, K], expert: i32[T, K]) {
    forall t, e {
        place = sum(logits[t, j] > logits[t, e] or (logits[t, j] == logits[t, e] and j < e) for j)
        if place < K {
            expert[t, place] = e
        }
    }
    lse[t] = logsumexp(logits[t, expert[t, k]] for k)
    weight[t, k] = exp(logits[t, expert[t, k]] - lse[t])
}
