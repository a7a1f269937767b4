const BETA1 = 0.9
const BETA2 = 0.999

# With rounding to the nearest, an update of less than half a unit of a bf16 weight would be lost.
kernel adamw(
    inout w: bf16[N],
    inout m: f32[N],
    inout v: f32[N],
    g: bf16[N],
    step: i64,
    seed: i64,
    lr: f32 = 1e-3,
    decay: f32 = 0.01,
) {
    forall n {
        m[n] = BETA1 * m[n] + (1 - BETA1) * g[n]
        v[n] = BETA2 * v[n] + (1 - BETA2) * g[n] * g[n]
        update = m[n] / (1 - BETA1 ** f32(step)) / (sqrt(v[n] / (1 - BETA2 ** f32(step))) + 1e-8)
        w[n] = bf16(w[n] - lr * (decay * w[n] + update), random=random_bits(seed, n, step))
    }
}
