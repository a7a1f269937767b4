kernel matmul(a: bf16[M, K], b: bf16[K, N]) -> (c: bf16[M, N]) {
    c[m, n] = sum(a[m, k] * b[k, n] for k)
}
