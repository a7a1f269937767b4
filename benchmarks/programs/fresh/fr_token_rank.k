# Each sampled token's log-probability, and its rank among all tokens.
kernel token_rank(logits: bf16[T, V], token: i64[T]) -> (logprob: f32[T], rank: i64[T]) {
    forall t {
        own = logits[t, token[t]]
        logprob[t] = own - logsumexp(logits[t, v] for v)
        rank[t] = sum(logits[t, v] >= own for v)
    }
}
