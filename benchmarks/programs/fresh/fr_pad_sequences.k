# Spreads packed sequences over a padded batch.
kernel pad_sequences[L = 2048](x: bf16[T, D], start: i32[B + 1]) -> (y: bf16[B, L, D]) {
    forall b in 0..B, i in 0..min(start[b + 1] - start[b], L), d {
        y[b, i, d] = x[start[b] + i, d]
    }
}
