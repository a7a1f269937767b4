kernel topk[K = 8](x: f32[M, N]) -> (values: f32[M, K], places: i64[M, K]) {
    values[m, k] = max(x[m, n] for n, rank=k)
    places[m, k] = argmax(x[m, n] for n, rank=k)
}
