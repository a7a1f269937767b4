# Rotates the first ROT values of each head of q and k, in place. Row pos[t] of the cache holds cosines, then sines.
# NeoX pairs a value with the one ROT/2 further on, and GPT-J (NEOX = false) with its neighbour.
kernel rope_qk[E = bf16, ROT = 128, NEOX = true](
    inout q: E[T, HQ, D],
    inout k: E[T, HK, D],
    pos: i64[T],
    cache: E[P, ROT],
) {
    require ROT % 2 == 0 and ROT <= D, "whole pairs within a head must rotate"
    half = ROT // 2
    forall t, d in 0..half {
        i = where(NEOX, d, 2 * d)
        j = where(NEOX, d + half, 2 * d + 1)
        c = cache[pos[t], d]
        s = cache[pos[t], d + half]
        forall h {
            a = q[t, h, i]
            b = q[t, h, j]
            q[t, h, i] = a * c - b * s
            q[t, h, j] = b * c + a * s
        }
        forall h {
            a = k[t, h, i]
            b = k[t, h, j]
            k[t, h, i] = a * c - b * s
            k[t, h, j] = b * c + a * s
        }
    }
}
