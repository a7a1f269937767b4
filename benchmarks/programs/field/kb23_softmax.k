kernel softmax(x: f32[M, N]) -> (y: f32[M, N]) {
    top[m] = max(x[m, n] for n)
    e[m, n] = exp(x[m, n] - top[m])
    total[m] = sum(e[m, n] for n)
    y[m, n] = e[m, n] / total[m]
}
