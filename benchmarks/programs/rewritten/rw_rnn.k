kernel rnn(x: f32[B, T, D], decay: f32[D]) -> (y: f32[B, T, D], h: f32[B, D]) {
    for t in 0..T {
        h[b, d] = tanh(decay[d] * h[b, d] + x[b, t, d])
        y[b, t, d] = h[b, d]
    }
}
