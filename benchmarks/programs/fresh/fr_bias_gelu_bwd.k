fn dgelu(u) = 0.5 * (1 + erf(u / sqrt(2))) + u * exp(-0.5 * u * u) / sqrt(2 * pi)

# Of gelu(x + bias).
kernel bias_gelu_bwd(
    dy: bf16[T, N],
    x: bf16[T, N],
    bias: f32[N],
) -> (dx: bf16[T, N], dbias: f32[N]) {
    forall t, n {
        g = dy[t, n] * dgelu(x[t, n] + bias[n])
        dx[t, n] = g
        dbias[n] += g
    }
}
