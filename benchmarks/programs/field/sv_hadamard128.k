fn fly(own, other, upper) = where(upper, other - own, own + other)

kernel hadamard(x: bf16[M, 128]) -> (y: bf16[M, 128]) {
    a[m, i] = fly(x[m, i], x[m, i ^ 1], i & 1)
    b[m, i] = fly(a[m, i], a[m, i ^ 2], i & 2)
    c[m, i] = fly(b[m, i], b[m, i ^ 4], i & 4)
    d[m, i] = fly(c[m, i], c[m, i ^ 8], i & 8)
    e[m, i] = fly(d[m, i], d[m, i ^ 16], i & 16)
    f[m, i] = fly(e[m, i], e[m, i ^ 32], i & 32)
    y[m, i] = fly(f[m, i], f[m, i ^ 64], i & 64) * rsqrt(128)
}
