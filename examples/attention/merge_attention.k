# Joins attention over two sets of keys, given each one's output and log-sum-exp. An empty set has an lse of -inf.
kernel merge_attention[E = bf16](
    a: E[T, H, D],
    a_lse: f32[T, H],
    b: E[T, H, D],
    b_lse: f32[T, H],
) -> (out: E[T, H, D], lse: f32[T, H]) {
    forall t, h {
        top = max(a_lse[t, h], b_lse[t, h], -largest(f32))
        a_weight = exp(a_lse[t, h] - top)
        b_weight = exp(b_lse[t, h] - top)
        lse[t, h] = top + log(a_weight + b_weight)
        share = 1 / max(a_weight + b_weight, 1)  # the sum is below 1 only if both sets are empty
        out[t, h, d] = a[t, h, d] * (a_weight * share) + b[t, h, d] * (b_weight * share)
    }
}
