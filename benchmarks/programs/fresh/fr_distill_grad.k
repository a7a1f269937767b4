# The gradient of distillation at a temperature, for the mean over the tokens that count.
kernel distill_grad(
    student: bf16[T, V],
    teacher: bf16[T, V],
    counts: bool[T],
) -> (grad: bf16[T, V]) {
    own[t] = logsumexp(student[t, v] / 2 for v)
    other[t] = logsumexp(teacher[t, v] / 2 for v)
    share[t] = counts[t] * 2 / sum(counts[u] for u)
    grad[t, v] = (exp(student[t, v] / 2 - own[t]) - exp(teacher[t, v] / 2 - other[t])) * share[t]
}
