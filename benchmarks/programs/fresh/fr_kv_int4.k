# Four bits for each element of a head, between its least and its greatest.
kernel kv_int4[D = 128](x: bf16[T, H, D]) -> (
    q: u8[T, H, D // 2],
    scale: f16[T, H],
    low: bf16[T, H],
) {
    require D % 2 == 0
    low[t, h] = min(x[t, h, d] for d)
    scale[t, h] = max((max(x[t, h, d] for d) - low[t, h]) / 15, 1e-4)
    code[t, h, d] = i32(clamp(round((x[t, h, d] - low[t, h]) / scale[t, h]), 0, 15))
    q[t, h, j] = code[t, h, 2 * j] | code[t, h, 2 * j + 1] << 4
}
