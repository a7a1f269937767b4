# A layer of leaky integrate-and-fire neurons. A spike has no derivative, so it borrows that of a sigmoid.
kernel spiking[E = f32](current: E[B, T, D], leak: f32 = 0.9) -> (spikes: E[B, T, D]) {
    potential: f32[B, D] = 0
    for t in 0..T {
        forall b, d {
            v = leak * potential[b, d] + current[b, t, d]
            spike = with_gradient(f32(v >= 1), sigmoid(4 * (v - 1)))
            spikes[b, t, d] = spike
            potential[b, d] = v - spike
        }
    }
}
