# The gradient goes straight through the rounding, so `x` and `step` both train.
kernel fake_quantize[BITS = 4](x: f32[M, N], step: f32[M]) -> (y: f32[M, N]) {
    forall m, n {
        top = 1 << (BITS - 1)
        level = clamp(x[m, n] / step[m], -top, top - 1)
        y[m, n] = with_gradient(round(level), level) * step[m]
    }
}
