# Gathers pages of an int8 cache, with a scale for each token and head.
kernel page_dequant(
    cache: i8[P, S, H, D],
    scale: f32[P, S, H],
    page: i32[N],
) -> (y: bf16[N, S, H, D]) {
    y[n, s, h, d] = cache[page[n], s, h, d] * scale[page[n], s, h]
}
