# A causal depthwise convolution of one chunk of a stream. `state` holds the K - 1 steps before it, and is moved on.
kernel causal_conv[E = bf16, K = 4](
    x: E[B, T, C],
    w: E[K, C],
    inout state: E[B, K - 1, C],
) -> (y: E[B, T, C]) {
    past = K - 1
    y[b, t, c] = sum(w[k, c] * where(t + k < past, state[b, t + k, c], x[b, t + k - past, c]) for k)
    state[b, j, c] = where(T + j < past, state[b, T + j, c], x[b, T + j - past, c])
}
