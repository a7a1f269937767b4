# The mean loss of the rows whose target is not `ignore`.
kernel cross_entropy[E = bf16](
    logits: E[M, V],
    target: i64[M],
    ignore: i64 = -100,
) -> (loss: f32[]) {
    loss = mean(logsumexp(logits[m, v] for v) - logits[m, target[m]] for m if target[m] != ignore)
}

# Each row's loss, and the gradient of their sum. Both are 0 in a row whose target is `ignore`.
kernel cross_entropy_grad[E = bf16](
    logits: E[M, V],
    target: i64[M],
    ignore: i64 = -100,
) -> (loss: f32[M], grad: E[M, V]) {
    forall m {
        counts = target[m] != ignore
        lse = logsumexp(logits[m, v] for v)
        loss[m] = where(counts, lse - logits[m, target[m]], 0)
        grad[m, v] = where(counts, exp(logits[m, v] - lse) - (v == target[m]), 0)
    }
}
