# A diffusion transformer's RMS norm of each head, and then a rotation of neighbouring pairs.
kernel norm_rope_pairs[D = 128](
    x: bf16[B, T, H, D],
    w: f32[D],
    cos: f32[T, D],
    sin: f32[T, D],
) -> (y: bf16[B, T, H, D]) {
    require D % 2 == 0
    v[b, t, h, d] = x[b, t, h, d] * rsqrt(mean(x[b, t, h, k] ** 2 for k) + 1e-6) * w[d]
    y[b, t, h, d] = (
        v[b, t, h, d] * cos[t, d] + where(d % 2 == 0, -1, 1) * v[b, t, h, d ^ 1] * sin[t, d]
    )
}
