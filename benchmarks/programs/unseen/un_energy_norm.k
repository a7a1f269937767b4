# Per-channel energy normalization of a spectrogram: each band over its own moving average.
kernel energy_norm(e: f32[B, F, T], rate: f32[F]) -> (y: f32[B, F, T]) {
    smooth[b, f, t] = linrec(1 - rate[f], rate[f] * e[b, f, t], along=t)
    y[b, f, t] = sqrt(e[b, f, t] / (1e-3 + smooth[b, f, t]) + 2) - sqrt(2)
}
