# The distance between two distributions that are given as logits.
kernel total_variation(student: bf16[T, V], teacher: bf16[T, V]) -> (distance: f32[T]) {
    own[t] = logsumexp(student[t, v] for v)
    other[t] = logsumexp(teacher[t, v] for v)
    distance[t] = sum(abs(exp(student[t, v] - own[t]) - exp(teacher[t, v] - other[t])) for v) / 2
}
