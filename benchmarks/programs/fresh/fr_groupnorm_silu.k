# The group norm and activation of a diffusion model's residual block.
kernel groupnorm_silu[G = 32](
    x: bf16[B, C, H, W],
    weight: bf16[C],
    bias: bf16[C],
    eps: f32 = 1e-5,
) -> (y: bf16[B, C, H, W]) {
    require C % G == 0
    size = C // G
    mu[b, g in 0..G] = mean(x[b, g * size + k, h, w] for k in 0..size, h, w)
    var[b, g] = mean((x[b, g * size + k, h, w] - mu[b, g]) ** 2 for k in 0..size, h, w)
    forall b, c, h, w {
        v = (
            (x[b, c, h, w] - mu[b, c // size]) * rsqrt(var[b, c // size] + eps) * weight[c]
            + bias[c]
        )
        y[b, c, h, w] = v * sigmoid(v)
    }
}
