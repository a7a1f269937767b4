# Cross entropy with label smoothing, and the gradient of each row's loss.
kernel smoothed_loss_grad(logits: bf16[T, V], target: i64[T]) -> (loss: f32[T], grad: bf16[T, V]) {
    forall t {
        lse = logsumexp(logits[t, v] for v)
        loss[t] = lse - 0.9 * logits[t, target[t]] - 0.1 * mean(logits[t, v] for v)
        grad[t, v] = exp(logits[t, v] - lse) - 0.9 * (v == target[t]) - 0.1 / V
    }
}
