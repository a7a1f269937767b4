# Forbids the tokens whose bit is 0.
kernel grammar_mask(logits: bf16[B, V], allowed: i32[B, (V + 31) // 32]) -> (y: bf16[B, V]) {
    y[b, v] = where((allowed[b, v // 32] >> i32(v % 32)) & 1 == 1, logits[b, v], -inf)
}
