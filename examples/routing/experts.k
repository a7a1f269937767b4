# Counts the tokens that are routed to each expert. Sorted by expert, expert e's are rows offsets[e]..offsets[e + 1].
kernel expert_offsets[EXPERTS = 64](choice: i32[T, K]) -> (
    counts: i32[EXPERTS],
    offsets: i32[EXPERTS + 1],
) {
    counts[choice[t, k]] += 1
    offsets[e + 1] = cumsum(counts[e], along=e)
}

# Sums each token's K expert outputs by their weights. `place` says which rows those are.
kernel expert_combine[E = bf16, K = 8](
    rows: E[R, D],
    place: i32[T, K],
    weight: f32[T, K],
) -> (y: E[T, D]) {
    y[t, d] = sum(weight[t, k] * rows[place[t, k], d] for k)
}
