# Keeps the two largest of every four weights, and the earlier among equals.
kernel prune_2_of_4(w: bf16[M, N]) -> (y: bf16[M, N]) {
    require N % 4 == 0
    size[m, n] = abs(w[m, n])
    forall m, n {
        beaten = sum(
            size[m, n ^ k] > size[m, n] or (size[m, n ^ k] == size[m, n] and n ^ k < n)
            for k in 1..4
        )
        y[m, n] = where(beaten < 2, w[m, n], 0)
    }
}
