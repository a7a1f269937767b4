kernel batchnorm(
    x: f32[B, C, H, W],
    weight: f32[C],
    bias: f32[C],
    inout running_mean: f32[C],
    inout running_var: f32[C],
    momentum: f32 = 0.1,
    eps: f32 = 1e-5,
) -> (y: f32[B, C, H, W]) {
    mu[c] = mean(x[b, c, h, w] for b, h, w)
    var[c] = mean((x[b, c, h, w] - mu[c]) ** 2 for b, h, w)
    y[b, c, h, w] = (x[b, c, h, w] - mu[c]) * rsqrt(var[c] + eps) * weight[c] + bias[c]
    count = B * H * W
    running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mu[c]
    running_var[c] = (1 - momentum) * running_var[c] + momentum * var[c] * count / (count - 1)
}
