kernel gelu(x: f32[M, N]) -> (y: f32[M, N]) {
    y[m, n] = 0.5 * x[m, n] * (1 + erf(x[m, n] / sqrt(2)))
}
