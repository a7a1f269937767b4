# The mean loss, with label smoothing and z-loss. Its gradient replaces the logits, as in Liger.
kernel cross_entropy(
    inout logits: bf16[M, V],
    target: i64[M],
    smooth: f32 = 0.1,
    z: f32 = 1e-4,
) -> (loss: f32[]) {
    count = sum(target[m] != -100 for m)
    forall m {
        counts = target[m] != -100
        lse = logsumexp(logits[m, v] for v)
        if counts {
            loss += (
                (
                    lse
                    - (1 - smooth) * logits[m, target[m]]
                    - smooth * mean(logits[m, v] for v)
                    + z * lse ** 2
                )
                / count
            )
        }
        logits[m, v] = where(
            counts,
            (
                exp(logits[m, v] - lse) * (1 + 2 * z * lse)
                - smooth / V
                - (1 - smooth) * (v == target[m])
            )
            / count,
            0
        )
    }
}
