# The gradients of y = silu(x * (1 + scale) + shift), with a scale and a shift for each sample.
kernel film_bwd(
    dy: bf16[B, T, C],
    x: bf16[B, T, C],
    scale: f32[B, C],
    shift: f32[B, C],
) -> (dx: bf16[B, T, C], dscale: f32[B, C], dshift: f32[B, C]) {
    z[b, t, c] = x[b, t, c] * (1 + scale[b, c]) + shift[b, c]
    dz[b, t, c] = dy[b, t, c] * sigmoid(z[b, t, c]) * (1 + z[b, t, c] * (1 - sigmoid(z[b, t, c])))
    dx[b, t, c] = dz[b, t, c] * (1 + scale[b, c])
    dscale[b, c] = sum(dz[b, t, c] * x[b, t, c] for t)
    dshift[b, c] = sum(dz[b, t, c] for t)
}
