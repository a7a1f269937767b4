# Sends each token to the slots of its K experts, in fp8 with one scale.
kernel dispatch_fp8[K = 4](x: bf16[T, D], slot: i32[T, K]) -> (
    q: f8e4m3[T * K, D],
    scale: f32[T * K],
) {
    forall t {
        step = max(abs(x[t, d]) for d) / 448
        forall k {
            scale[slot[t, k]] = step
            q[slot[t, k], d] = x[t, d] / step
        }
    }
}
