kernel hadamard[E = bf16, LEVELS = 7](x: E[M, 1 << LEVELS]) -> (y: E[M, 1 << LEVELS]) {
    v[m, n] = f32(x[m, n])
    for level in 0..LEVELS {
        other = 1 << level
        v[m, n] = where((n & other) == 0, v[m, n] + v[m, n ^ other], v[m, n ^ other] - v[m, n])
    }
    y[m, n] = v[m, n] * rsqrt(f32(1 << LEVELS))
}
