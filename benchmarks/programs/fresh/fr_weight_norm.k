# The weights of a convolution, each filter with a length of its own.
kernel weight_norm(v: f32[C, J, K], g: f32[C]) -> (w: bf16[C, J, K], length: f32[C]) {
    length[c] = sqrt(sum(v[c, i, k] ** 2 for i, k))
    w[c, i, k] = v[c, i, k] * (g[c] / length[c])
}
