kernel embedding_backward(ids: i64[T], dy: f32[T, D], rows: i64) -> (dw: f32[rows, D]) {
    dw[ids[t], d] += dy[t, d]
}
