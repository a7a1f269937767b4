fn lerp(a, b, t) = a + t * (b - a)

# Where the centre of pixel i of `new` lies among the centres of `old`.
fn source(i, old, new) = max((i + 0.5) * (old / new) - 0.5, 0)

# Bilinear resize, as PyTorch's `interpolate` with align_corners=False.
kernel resize[E = f32](img: E[C, H, W], height: i64, width: i64) -> (out: E[C, height, width]) {
    forall c, y, x {
        v = source(y, H, height)
        u = source(x, W, width)
        i = i32(v)
        j = i32(u)
        upper = lerp(img.clamp[c, i, j], img.clamp[c, i, j + 1], u - j)
        lower = lerp(img.clamp[c, i + 1, j], img.clamp[c, i + 1, j + 1], u - j)
        out[c, y, x] = lerp(upper, lower, v - i)
    }
}
