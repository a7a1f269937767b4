# Normalises, then rotates, each query and key head of a packed projection, in place. The value heads stay as they are.
kernel qk_norm_rope[E = bf16, HQ = 32, HK = 8, D = 128](
    inout qkv: E[T, HQ + 2 * HK, D],
    q_weight: E[D],
    k_weight: E[D],
    pos: i64[T],
    cache: E[P, D],
    eps: f32 = 1e-6,
) {
    require D % 2 == 0
    half = D // 2
    forall t, h in 0..HQ + HK {
        inv = rsqrt(mean(qkv[t, h, n] ** 2 for n) + eps)
        forall d in 0..half {
            a = qkv[t, h, d] * inv * where(h < HQ, q_weight[d], k_weight[d])
            b = qkv[t, h, d + half] * inv * where(h < HQ, q_weight[d + half], k_weight[d + half])
            c = cache[pos[t], d]
            s = cache[pos[t], d + half]
            qkv[t, h, d] = a * c - b * s
            qkv[t, h, d + half] = b * c + a * s
        }
    }
}
