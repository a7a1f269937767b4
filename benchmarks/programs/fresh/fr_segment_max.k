# The greatest feature of each graph's nodes.
kernel segment_max(x: bf16[N, D], start: i32[G + 1]) -> (y: bf16[G, D]) {
    y[g in 0..G, d] = max(x[n, d] for n in start[g]..start[g + 1])
}
