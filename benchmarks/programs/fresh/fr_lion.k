# A step of the Lion optimizer, after the gradient is clipped by its norm.
kernel lion(inout p: f32[N], inout m: bf16[N], g: bf16[N]) {
    clipped[i] = g[i] * min(rsqrt(sum(g[k] ** 2 for k)), 1)
    step[i] = 0.9 * m[i] + 0.1 * clipped[i]
    p[i] = p[i] * 0.999 - where(step[i] > 0, 1e-4, -1e-4)
    m[i] = 0.99 * m[i] + 0.01 * clipped[i]
}
