kernel masked_cumsum(x: f32[M, N], counts: bool[M, N]) -> (y: f32[M, N]) {
    y[m, n] = cumsum(where(counts[m, n], x[m, n], 0), along=n)
}
