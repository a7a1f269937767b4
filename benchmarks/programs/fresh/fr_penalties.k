# The repetition, frequency and presence penalties of the tokens so far. A negative token is padding.
kernel penalties(
    logits: f32[B, V],
    tokens: i64[B, L],
    repetition: f32[B],
    frequency: f32[B],
    presence: f32[B],
) -> (y: f32[B, V]) {
    count: i32[B, V] = 0
    forall b, l {
        if tokens[b, l] >= 0 {
            count[b, tokens[b, l]] += 1
        }
    }
    forall b, v {
        x = logits[b, v]
        damped = where(x > 0, x / repetition[b], x * repetition[b])
        y[b, v] = where(count[b, v] > 0, damped - frequency[b] * count[b, v] - presence[b], x)
    }
}
