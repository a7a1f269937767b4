fn dsilu(u) = sigmoid(u) * (1 + u * (1 - sigmoid(u)))

# Every read of the forward kernel has become a `+=`.
kernel conv_bwd[K = 4](
    dy: bf16[B, T, C],
    x: bf16[B, T, C],
    w: f32[K, C],
    bias: f32[C],
) -> (dx: bf16[B, T, C], dw: f32[K, C], dbias: f32[C]) {
    forall b, t, c {
        g = dy[b, t, c] * dsilu(sum(w[k, c] * x.fill(0)[b, t + k - (K - 1), c] for k) + bias[c])
        dbias[c] += g
        forall k {
            if t + k >= K - 1 {
                dx[b, t + k - (K - 1), c] += g * w[k, c]
                dw[k, c] += g * x[b, t + k - (K - 1), c]
            }
        }
    }
}
