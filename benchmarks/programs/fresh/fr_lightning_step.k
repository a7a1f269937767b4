# One token of linear attention, whose state decays at each head's own rate.
kernel lightning_step(
    q: bf16[B, H, D],
    k: bf16[B, H, D],
    v: bf16[B, H, D],
    rate: f32[H],
    inout state: f32[B, H, D, D],
) -> (y: bf16[B, H, D]) {
    state[b, h, i, j] = exp(-rate[h]) * state[b, h, i, j] + k[b, h, i] * v[b, h, j]
    y[b, h, j] = sum(q[b, h, i] * state[b, h, i, j] for i)
}
