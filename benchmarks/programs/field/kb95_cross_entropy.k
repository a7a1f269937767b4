kernel cross_entropy(logits: f32[M, V], target: i64[M]) -> (loss: f32[]) {
    loss = mean(logsumexp(logits[m, v] for v) - logits[m, target[m]] for m)
}
