# The state-space layer of Mamba. Each channel has S states, which never reach memory.
kernel selective_scan[E = bf16, S = 16](
    x: E[B, T, C],
    step: E[B, T, C],
    rate: f32[C, S],
    write: E[B, T, S],
    read: E[B, T, S],
    skip: f32[C],
) -> (y: E[B, T, C]) {
    forall b, t, c {
        dt = step[b, t, c]
        v = x[b, t, c]
        mixed = sum(
            read[b, t, s] * linrec(exp(dt * rate[c, s]), dt * v * write[b, t, s], along=t)
            for s
        )
        y[b, t, c] = mixed + skip[c] * v
    }
}
