# Gemma's activation, quantized with one scale for each token.
kernel geglu_int8(x: bf16[T, 2 * N]) -> (q: i8[T, N], scale: f32[T]) {
    gate[t, n in 0..N] = x[t, n]
    curve[t, n] = tanh(0.7978845608 * (gate[t, n] + 0.044715 * gate[t, n] ** 3))
    y[t, n] = gate[t, n] * (1 + curve[t, n]) / 2 * x[t, N + n]
    scale[t] = max(abs(y[t, n]) for n) / 127
    q[t, n] = i8(round(y[t, n] / scale[t]))
}
