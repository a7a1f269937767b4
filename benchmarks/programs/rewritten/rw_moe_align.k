kernel moe_align[X = 128, BLOCK = 64](choice: i32[N]) -> (
    order: i32[N + X * (BLOCK - 1)],
    owner: i32[(N + X * (BLOCK - 1) + BLOCK - 1) // BLOCK],
    padded: i32[],
) {
    require X <= 256
    count: i32[X] = 0
    count[choice[n]] += 1
    blocks[e] = (count[e] + BLOCK - 1) // BLOCK
    end[e] = cumsum(blocks[e], along=e)
    padding[e] = (end[e] - blocks[e]) * BLOCK - cumsum(count[e], along=e, exclusive=true)
    padded = end[X - 1] * BLOCK
    sorted[i in 0..N] = argmin(u8(choice[n]) for n, rank=i)
    order[j] = N
    order[i + padding[choice[sorted[i]]]] = sorted[i]
    owner[b] = where(b < end[X - 1], sum(end[e] <= b for e), -1)
}
