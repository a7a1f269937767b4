# The mean SSIM under a separable 11 x 11 window, and its gradient in x.
kernel ssim[K = 11, R = K // 2](
    x: f32[C, H, W],
    y: f32[C, H, W],
    taps: f32[K],
) -> (score: f32[], dx: f32[C, H, W]) {
    forall c in 0..C, i in 0..H, j in 0..W {
        rx[c, i, j] = sum(taps[k] * x.fill(0)[c, i, j + k - R] for k)
        ry[c, i, j] = sum(taps[k] * y.fill(0)[c, i, j + k - R] for k)
        rxy[c, i, j] = sum(taps[k] * x.fill(0)[c, i, j + k - R] * y.fill(0)[c, i, j + k - R] for k)
        rsq[c, i, j] = sum(
            taps[k] * (x.fill(0)[c, i, j + k - R] ** 2 + y.fill(0)[c, i, j + k - R] ** 2)
            for k
        )
        mx = sum(taps[k] * rx.fill(0)[c, i + k - R, j] for k)
        my = sum(taps[k] * ry.fill(0)[c, i + k - R, j] for k)
        a = 2 * mx * my + 1e-4
        b = 2 * (sum(taps[k] * rxy.fill(0)[c, i + k - R, j] for k) - mx * my) + 9e-4
        e = mx * mx + my * my + 1e-4
        d = sum(taps[k] * rsq.fill(0)[c, i + k - R, j] for k) - mx * mx - my * my + 9e-4
        s[c, i, j] = a * b / (e * d)
        dm[c, i, j] = 2 * my * (b - a) / (e * d) + 2 * mx * s[c, i, j] * (1 / d - 1 / e)
        dsq[c, i, j] = -s[c, i, j] / d
        dxy[c, i, j] = 2 * a / (e * d)
        tm[c, i, j] = sum(taps[k] * dm.fill(0)[c, i - k + R, j] for k)
        tsq[c, i, j] = sum(taps[k] * dsq.fill(0)[c, i - k + R, j] for k)
        txy[c, i, j] = sum(taps[k] * dxy.fill(0)[c, i - k + R, j] for k)
        dx[c, i, j] = (
            sum(
                taps[k]
                * (
                    tm.fill(0)[c, i, j - k + R]
                    + 2 * x[c, i, j] * tsq.fill(0)[c, i, j - k + R]
                    + y[c, i, j] * txy.fill(0)[c, i, j - k + R]
                )
                for k
            )
            / (C * H * W)
        )
    }
    score = mean(s[c, i, j] for c, i, j)
}
