kernel mse(p: f32[M, N], t: f32[M, N]) -> (loss: f32[]) {
    loss = mean((p[m, n] - t[m, n]) ** 2 for m, n)
}
