# The recurrent unit of Griffin.
kernel gated_lru(
    x: bf16[B, T, C],
    keep: bf16[B, T, C],
    take: bf16[B, T, C],
    rate: f32[C],
) -> (h: bf16[B, T, C]) {
    forall b, t, c {
        a = exp(-8 * rate[c] * sigmoid(keep[b, t, c]))
        h[b, t, c] = linrec(a, sqrt(1 - a * a) * sigmoid(take[b, t, c]) * x[b, t, c], along=t)
    }
}
