# Of y = skip + kept[b] * gain[n] * x, where `kept` drops whole samples.
kernel layer_scale_bwd(
    dy: bf16[B, T, N],
    x: bf16[B, T, N],
    gain: f32[N],
    kept: f32[B],
) -> (dx: bf16[B, T, N], dgain: f32[N]) {
    dx[b, t, n] = dy[b, t, n] * kept[b] * gain[n]
    dgain[n] = sum(dy[b, t, n] * kept[b] * x[b, t, n] for b, t)
}
