# Weights of 4 bits, packed along the inputs, whose groups are in any order.
kernel gptq_dequant(w: i32[K // 8, N], scale: f16[G, N], group: i32[K]) -> (y: f16[K, N]) {
    require K % 8 == 0
    y[k, n] = ((w[k // 8, n] >> k % 8 * 4 & 15) - 8) * scale[group[k], n]
}
