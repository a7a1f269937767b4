kernel matvec(a: f32[M, K], b: f32[K, 1]) -> (c: f32[M, 1]) {
    c[m, 0] = sum(a[m, k] * b[k, 0] for k)
}
