kernel top_at(x: f32[B, M, N]) -> (y: i64[B, N]) {
    y[b, n] = argmax(x[b, m, n] for m)
}
