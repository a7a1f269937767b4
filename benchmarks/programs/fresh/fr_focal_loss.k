# The focal loss of a detector, for each image.
kernel focal_loss(x: f32[B, A, C], label: i64[B, A]) -> (loss: f32[B]) {
    z[b, a, c] = where(label[b, a] == c, -x[b, a, c], x[b, a, c])
    surprise[b, a, c] = max(z[b, a, c], 0) + log1p(exp(-abs(z[b, a, c])))
    loss[b] = sum(sigmoid(z[b, a, c]) ** 2 * surprise[b, a, c] for a, c)
}
