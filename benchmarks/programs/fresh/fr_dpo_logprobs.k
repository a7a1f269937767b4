# The log-probability of each sequence's answer.
kernel dpo_logprobs(
    logits: bf16[B, T, V],
    token: i64[B, T],
    counts: bool[B, T],
) -> (total: f32[B]) {
    own[b, t] = logits[b, t, token[b, t]] - logsumexp(logits[b, t, v] for v)
    total[b] = sum(own[b, t] for t if counts[b, t])
}
