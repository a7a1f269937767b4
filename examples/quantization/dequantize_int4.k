# Unpacks 4-bit weights, eight to a word from the lowest bits up. Each group of G has a scale.
kernel dequantize_int4[E = f16, G = 128](
    q: i32[M, N],
    scale: E[M, 8 * N // G],
) -> (w: E[M, 8 * N]) {
    require 8 * N % G == 0, "a row must be whole groups"
    w[m, n] = ((q[m, n // 8] >> n % 8 * 4 & 15) - 8) * scale[m, n // G]
}
