kernel hadamard(x: bf16[M, 128]) -> (y: bf16[M, 128]) {
    v[m, i] = f32(x[m, i])
    for level in 0..7 {
        other = 1 << level
        v[m, i] = where(i & other, v[m, i ^ other] - v[m, i], v[m, i] + v[m, i ^ other])
    }
    y[m, i] = v[m, i] * rsqrt(128)
}
