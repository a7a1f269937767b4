# Of y[t] = the sum over k of weight[t, k] * rows[place[t, k]]. No two places are equal.
kernel moe_combine_bwd(
    dy: bf16[T, D],
    rows: bf16[R, D],
    place: i32[T, K],
    weight: f32[T, K],
) -> (drows: bf16[R, D], dweight: f32[T, K]) {
    drows[place[t, k], d] = dy[t, d] * weight[t, k]
    dweight[t, k] = sum(dy[t, d] * rows[place[t, k], d] for d)
}
