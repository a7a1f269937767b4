# The mean loss: quadratic up to an error of 1, and linear beyond.
kernel huber_loss(guess: f32[M, N], truth: f32[M, N]) -> (loss: f32[]) {
    error[m, n] = abs(guess[m, n] - truth[m, n])
    loss = mean(where(error[m, n] < 1, error[m, n] ** 2 / 2, error[m, n] - 0.5) for m, n)
}
