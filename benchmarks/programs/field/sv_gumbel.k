fn shr(h, n) = (h >> n) & ((1 << (32 - n)) - 1)

fn mix(a) {
    b = (a ^ shr(a, 16)) * 0x7feb352d
    c = (b ^ shr(b, 15)) * 0x2c1b3c6d
    c ^ shr(c, 16)
}

fn uniform(key, n) = (f32(shr(mix(key ^ mix(i32(n))), 9)) + 0.5) / 8388608

kernel gumbel(
    logits: f32[B, V],
    temperature: f32[B],
    seed: i32[B],
    pos: i32[B],
) -> (token: i64[B]) {
    forall b {
        key = mix(seed[b] + mix(pos[b]))
        heat = temperature[b]
        token[b] = argmax(
            where(heat == 0, logits[b, v], logits[b, v] / heat - log(-log(uniform(key, v))))
            for v
        )
    }
}
