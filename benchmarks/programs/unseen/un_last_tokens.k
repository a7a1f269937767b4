# The mean of each padded sequence's last tokens, at most K of them.
kernel last_tokens[K = 512](x: bf16[B, L, D], length: i32[B]) -> (y: bf16[B, D]) {
    y[b, d] = mean(x[b, t, d] for t in max(length[b] - K, 0)..length[b])
}
