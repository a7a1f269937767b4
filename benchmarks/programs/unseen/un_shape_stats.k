# The skewness and the kurtosis of each row.
kernel shape_stats(x: f32[M, N]) -> (skew: f32[M], kurtosis: f32[M]) {
    centre[m] = mean(x[m, n] for n)
    variance[m] = mean((x[m, n] - centre[m]) ** 2 for n)
    skew[m] = mean((x[m, n] - centre[m]) ** 3 for n) / variance[m] ** 1.5
    kurtosis[m] = mean((x[m, n] - centre[m]) ** 4 for n) / variance[m] ** 2
}
