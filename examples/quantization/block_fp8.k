# Adding a mantissa of all ones carries into the exponent, unless v is a power of two already.
fn power_of_two_above(v) = bitcast((bitcast(v, i32) + 0x007fffff) & 0x7f800000, f32)

# Quantizes a matrix to fp8, with a power of two as the scale of each B x B block.
kernel block_fp8[E = bf16, B = 128](w: E[M, N]) -> (
    q: f8e4m3[M, N],
    scale: f32[(M + B - 1) // B, (N + B - 1) // B],
) {
    forall i, j {
        top = f32(max(abs(w.fill(0)[i * B + r, j * B + c]) for r in 0..B, c in 0..B))
        scale[i, j] = power_of_two_above(max(top, 1e-10) / largest(f8e4m3))
    }
    q[m, n] = w[m, n] / scale[m // B, n // B]
}
