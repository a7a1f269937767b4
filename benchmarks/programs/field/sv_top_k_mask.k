fn ordered(x) {
    bits = i32(bitcast(x, i16))
    where(bits < 0, ~bits, bits + 32768)
}

kernel top_k_mask(logits: bf16[B, V], k: i32[B]) -> (masked: bf16[B, V]) {
    coarse: i32[B, 256] = 0
    fine: i32[B, 256] = 0
    key[b, v] = ordered(logits[b, v])
    coarse[b, key[b, v] >> 8] += 1
    above[b, i] = cumsum(coarse[b, i], along=i, reverse=true, exclusive=true)
    high[b] = sum(above[b, i] >= k[b] for i)
    forall b, v {
        if key[b, v] >> 8 == high[b] {
            fine[b, key[b, v] & 255] += 1
        }
    }
    beyond[b, i] = above[b, high[b]] + cumsum(fine[b, i], along=i, reverse=true, exclusive=true)
    cut[b] = high[b] * 256 + sum(beyond[b, i] >= k[b] for i)
    masked[b, v] = where(key[b, v] >= cut[b], logits[b, v], -inf)
}
