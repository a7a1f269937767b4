kernel l1norm(x: f32[M, N]) -> (y: f32[M, N]) {
    size[m] = mean(abs(x[m, n]) for n)
    y[m, n] = x[m, n] / size[m]
}
