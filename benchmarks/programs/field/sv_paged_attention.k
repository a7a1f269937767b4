kernel paged_attention[PAGE = 16, D = 128](
    q: bf16[B, H, D],
    keys: bf16[PAGES, PAGE, HK, D],
    values: bf16[PAGES, PAGE, HK, D],
    table: i32[B, W],
    length: i32[B],
) -> (y: bf16[B, H, D]) {
    require H % HK == 0
    score: f32[B, H, W * PAGE]
    forall b, h {
        g = h // (H // HK)
        score[b, h, s in 0..length[b]] = (
            sum(q[b, h, d] * keys[table[b, s // PAGE], s % PAGE, g, d] for d) * rsqrt(D)
        )
        lse = logsumexp(score[b, h, s] for s in 0..length[b])
        y[b, h, d] = sum(
            exp(score[b, h, s] - lse) * values[table[b, s // PAGE], s % PAGE, g, d]
            for s in 0..length[b]
        )
    }
}
