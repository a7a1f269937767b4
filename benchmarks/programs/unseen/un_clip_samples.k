# Scales each sample's gradient down to a greatest norm, as in private training.
kernel clip_samples(g: f32[B, N], limit: f32 = 1.0) -> (clipped: f32[B, N], norm: f32[B]) {
    norm[b] = sqrt(sum(g[b, n] ** 2 for n))
    clipped[b, n] = g[b, n] * min(limit / (norm[b] + 1e-6), 1)
}
