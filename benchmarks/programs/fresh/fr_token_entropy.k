# Each token's log-probability, and the entropy of its distribution.
kernel token_entropy(x: bf16[T, V], token: i64[T]) -> (logprob: f32[T], entropy: f32[T]) {
    lse[t] = logsumexp(x[t, v] for v)
    logprob[t] = x[t, token[t]] - lse[t]
    entropy[t] = lse[t] - sum(exp(x[t, v] - lse[t]) * x[t, v] for v)
}
