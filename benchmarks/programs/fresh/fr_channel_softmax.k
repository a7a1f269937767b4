# Each pixel's probabilities over the classes.
kernel channel_softmax(x: f32[B, C, H, W]) -> (y: f32[B, C, H, W]) {
    forall b, h, w {
        top = max(x[b, c, h, w] for c)
        total = sum(exp(x[b, c, h, w] - top) for c)
        y[b, c, h, w] = exp(x[b, c, h, w] - top) / total
    }
}
