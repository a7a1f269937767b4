# Composites the samples along each ray, front to back.
kernel transmittance(
    density: f32[R, S],
    step: f32[R, S],
    colour: f32[R, S, 3],
) -> (pixel: f32[R, 3], weight: f32[R, S]) {
    depth[r, s] = density[r, s] * step[r, s]
    before[r, s] = cumsum(depth[r, s], along=s) - depth[r, s]
    weight[r, s] = exp(-before[r, s]) * (1 - exp(-depth[r, s]))
    pixel[r, c] = sum(weight[r, s] * colour[r, s, c] for s)
}
