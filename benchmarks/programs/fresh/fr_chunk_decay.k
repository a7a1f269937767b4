fn log_sigmoid(v) = min(v, 0) - log1p(exp(-abs(v)))

# Gated linear attention's log decay since the start of each chunk.
kernel chunk_decay[CHUNK = 64](gate: bf16[B, T, C]) -> (decay: f32[B, T, C]) {
    decay[b, t, c] = cumsum(log_sigmoid(gate[b, t, c]) / 16, along=t, reset=t % CHUNK == 0)
}
