kernel gather_cache[PAGE = 64](
    cache: f8e4m3[PAGES, PAGE, D],
    table: i32[B, W],
    start: i32[B + 1],
    scale: f32[],
    inout flat: bf16[T, D],
) {
    forall b in 0..B, i in 0..start[b + 1] - start[b], d {
        flat[start[b] + i, d] = cache[table[b, i // PAGE], i % PAGE, d] * scale
    }
}
