# What calibrating a quantizer keeps of a batch: each channel's range and energy, and each token's peak.
kernel calibrate(x: bf16[B, T, C]) -> (low: f32[C], high: f32[C], energy: f32[C], peak: f32[B, T]) {
    low[c] = min(x[b, t, c] for b, t)
    high[c] = max(x[b, t, c] for b, t)
    energy[c] = mean(x[b, t, c] ** 2 for b, t)
    peak[b, t] = max(abs(x[b, t, c]) for c)
}
