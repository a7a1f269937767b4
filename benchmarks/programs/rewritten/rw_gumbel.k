kernel gumbel(
    logits: f32[B, V],
    temperature: f32[B],
    seed: i32[B],
    pos: i32[B],
) -> (token: i64[B]) {
    forall b {
        heat = temperature[b]
        token[b] = argmax(
            where(
                heat == 0,
                logits[b, v],
                logits[b, v] / heat - log(-log(uniform(seed[b], v, pos[b])))
            )
            for v
        )
    }
}
