# Standardizes each filter of a convolution, as in NFNets.
kernel weight_standardize(w: f32[O, I, 3, 3], gain: f32[O]) -> (y: bf16[O, I, 3, 3]) {
    centre[o] = mean(w[o, i, p, q] for i, p, q)
    spread[o] = sum((w[o, i, p, q] - centre[o]) ** 2 for i, p, q)
    y[o, i, p, q] = (w[o, i, p, q] - centre[o]) * rsqrt(max(spread[o], 1e-4)) * gain[o]
}
