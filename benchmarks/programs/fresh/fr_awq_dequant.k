# A word holds its even columns first, and then its odd ones.
fn nibble(word, n) = word >> (n % 8 // 2 + n % 2 * 4) * 4 & 15

kernel awq_dequant[G = 128](
    q: i32[K, N // 8],
    zeros: i32[K // G, N // 8],
    scale: f16[K // G, N],
) -> (w: f16[K, N]) {
    require K % G == 0 and N % 8 == 0
    w[k, n] = (nibble(q[k, n // 8], n) - nibble(zeros[k // G, n // 8], n)) * scale[k // G, n]
}
