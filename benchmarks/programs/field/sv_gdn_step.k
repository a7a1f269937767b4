# One token of the gated delta rule. Request b's state is state[slot[b]]; a negative slot marks padding.
kernel gdn_decode[DK = 128, DV = 128](
    q: bf16[B, HK, DK],
    k: bf16[B, HK, DK],
    v: bf16[B, H, DV],
    gate: f32[B, H],
    beta: f32[B, H],
    slot: i32[B],
    inout state: f32[S, H, DV, DK],
) -> (y: bf16[B, H, DV]) {
    require H % HK == 0
    forall b, h {
        s = slot[b]
        if s >= 0 {
            g = h // (H // HK)
            q_inv = rsqrt(sum(q[b, g, j] ** 2 for j) + 1e-6) * rsqrt(DK)
            k_inv = rsqrt(sum(k[b, g, j] ** 2 for j) + 1e-6)
            decay = exp(gate[b, h])
            forall i {
                delta = (
                    beta[b, h]
                    * (v[b, h, i] - decay * k_inv * sum(state[s, h, i, j] * k[b, g, j] for j))
                )
                state[s, h, i, j] = decay * state[s, h, i, j] + delta * k_inv * k[b, g, j]
                y[b, h, i] = q_inv * sum(state[s, h, i, j] * q[b, g, j] for j)
            }
        }
    }
}
