# The gradient of a clamped SwiGLU whose gates and values alternate.
kernel swiglu_bwd(x: bf16[M, 2 * N], dy: bf16[M, N]) -> (dx: bf16[M, 2 * N]) {
    forall m, n in 0..N {
        gate = min(x[m, 2 * n], 7)
        s = sigmoid(gate)
        dx[m, 2 * n] = where(gate < 7, dy[m, n] * x[m, 2 * n + 1] * s * (1 + gate * (1 - s)), 0)
        dx[m, 2 * n + 1] = dy[m, n] * gate * s
    }
}
