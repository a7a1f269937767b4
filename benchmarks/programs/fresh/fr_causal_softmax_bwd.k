kernel causal_softmax_bwd(p: bf16[H, T, T], dp: bf16[H, T, T]) -> (ds: bf16[H, T, T]) {
    dot[h, i] = sum(p[h, i, j] * dp[h, i, j] for j if j <= i)
    ds[h, i, j] = where(j <= i, p[h, i, j] * (dp[h, i, j] - dot[h, i]) / 8, 0)
}
