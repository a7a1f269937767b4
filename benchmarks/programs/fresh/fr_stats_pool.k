# Attentive statistics pooling over time, as in speaker recognition.
kernel stats_pool(x: f32[B, C, T], score: f32[B, C, T]) -> (centre: f32[B, C], spread: f32[B, C]) {
    top[b, c] = max(score[b, c, t] for t)
    weight[b, c, t] = exp(score[b, c, t] - top[b, c]) / sum(exp(score[b, c, u] - top[b, c]) for u)
    centre[b, c] = sum(weight[b, c, t] * x[b, c, t] for t)
    spread[b, c] = sqrt(sum(weight[b, c, t] * (x[b, c, t] - centre[b, c]) ** 2 for t) + 1e-6)
}
