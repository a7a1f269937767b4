# The update of a vector quantizer's codebook: how many vectors each code has, and their sum.
kernel cluster_sums[K = 8192](x: f32[N, D], code: i64[N]) -> (count: f32[K], total: f32[K, D]) {
    count[code[n]] += 1
    total[code[n], d] += x[n, d]
}
