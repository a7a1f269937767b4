# Each token takes a softmax-weighted mix of the outputs of all earlier layers.
kernel mix_layers(h: bf16[L, T, D], score: f32[T, L]) -> (y: bf16[T, D]) {
    top[t] = max(score[t, l] for l)
    weight[t, l] = exp(score[t, l] - top[t]) / sum(exp(score[t, k] - top[t]) for k)
    y[t, d] = sum(weight[t, l] * h[l, t, d] for l)
}
