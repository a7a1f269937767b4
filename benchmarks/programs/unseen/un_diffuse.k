# One step of diffusion in a periodic volume.
kernel diffuse(u: f32[D, H, W], rate: f32 = 0.1) -> (y: f32[D, H, W]) {
    forall d, h, w {
        around = (
            u.wrap[d - 1, h, w]
            + u.wrap[d + 1, h, w]
            + u.wrap[d, h - 1, w]
            + u.wrap[d, h + 1, w]
            + u.wrap[d, h, w - 1]
            + u.wrap[d, h, w + 1]
        )
        y[d, h, w] = u[d, h, w] + rate * (around - 6 * u[d, h, w])
    }
}
