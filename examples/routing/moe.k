# Each token's K best experts, and their softmax.
kernel route[K = 8](logits: f32[T, X]) -> (weight: f32[T, K], expert: i32[T, K]) {
    expert[t, k] = argmax(logits[t, e] for e, rank=k)
    top[t, k] = logits[t, expert[t, k]]
    weight[t, k] = exp(top[t, k] - logsumexp(top[t, j] for j))
}

# The choices in the order of their experts, with each expert's run padded by N to whole blocks.
kernel align[X = 128, BLOCK = 64](choice: i32[N]) -> (
    order: i32[N + X * (BLOCK - 1)],
    padded: i32[],
) {
    require X <= 256
    count: i32[X] = 0
    count[choice[n]] += 1
    padding[e] = -count[e] % BLOCK
    before[e] = cumsum(padding[e], along=e, exclusive=true)
    padded = N + sum(padding[e] for e)
    sorted[i in 0..N] = argmin(u8(choice[n]) for n, rank=i)
    order[j] = N
    order[i + before[choice[sorted[i]]]] = sorted[i]
}
