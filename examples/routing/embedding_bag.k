# Sums the table's rows for each bag of ids. Bag b is ids[offsets[b]] up to ids[offsets[b + 1]], and may be empty.
kernel embedding_bag[E = f32](
    table: E[V, D],
    ids: i64[N],
    offsets: i64[B + 1],
    weights: E[N] = none,
) -> (bags: E[B, D]) {
    forall b in 0..B, d {
        if weights is none {
            bags[b, d] = sum(table[ids[i], d] for i in offsets[b]..offsets[b + 1])
        } else {
            bags[b, d] = sum(weights[i] * table[ids[i], d] for i in offsets[b]..offsets[b + 1])
        }
    }
}
