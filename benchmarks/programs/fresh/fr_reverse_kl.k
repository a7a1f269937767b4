# Each token's divergence KL(student || teacher), and its gradient in the student's logits.
kernel reverse_kl(student: bf16[T, V], teacher: bf16[T, V]) -> (loss: f32[T], grad: bf16[T, V]) {
    own[t] = logsumexp(student[t, v] for v)
    other[t] = logsumexp(teacher[t, v] for v)
    p[t, v] = exp(student[t, v] - own[t])
    gap[t, v] = student[t, v] - own[t] - (teacher[t, v] - other[t])
    loss[t] = sum(p[t, v] * gap[t, v] for v)
    grad[t, v] = p[t, v] * (gap[t, v] - loss[t])
}
