# Log-probabilities of logits that are capped softly, as in Gemma.
kernel softcap_logprobs(logits: bf16[B, V], cap: f32 = 30) -> (logprobs: bf16[B, V]) {
    capped[b, v] = cap * tanh(logits[b, v] / cap)
    logprobs[b, v] = capped[b, v] - logsumexp(capped[b, u] for u)
}
