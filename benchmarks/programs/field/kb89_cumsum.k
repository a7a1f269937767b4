kernel running_sum(x: f32[M, N]) -> (y: f32[M, N]) {
    y[m, n] = cumsum(x[m, n], along=n)
}
