# Of h[t] = (1 - z) * h[t - 1] + z * v, where z = sigmoid(k).
kernel mingru_bwd(
    dh: bf16[B, T, C],
    k: bf16[B, T, C],
    v: bf16[B, T, C],
    h: bf16[B, T, C],
) -> (dk: bf16[B, T, C], dv: bf16[B, T, C]) {
    forall b, t, c {
        z = sigmoid(k[b, t, c])
        g = linrec(1 - sigmoid(k.clamp[b, t + 1, c]), dh[b, t, c], along=t, reverse=true)
        dk[b, t, c] = g * (v[b, t, c] - h.fill(0)[b, t - 1, c]) * z * (1 - z)
        dv[b, t, c] = g * z
    }
}
