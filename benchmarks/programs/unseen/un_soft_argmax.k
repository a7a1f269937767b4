# Where each heat map expects its key point.
kernel soft_argmax(heat: f16[B, K, H, W]) -> (across: f32[B, K], down: f32[B, K]) {
    total[b, k] = logsumexp(heat[b, k, h, w] for h, w)
    across[b, k] = sum(exp(heat[b, k, h, w] - total[b, k]) * w for h, w)
    down[b, k] = sum(exp(heat[b, k, h, w] - total[b, k]) * h for h, w)
}
