# The mean of the last K values. Before a row's start, its first value repeats.
kernel moving_mean[K = 100](x: f32[M, N]) -> (y: f32[M, N]) {
    y[m, n] = mean(x.clamp[m, n - k] for k in 0..K)
}
