kernel moe_align[X = 128, BLOCK = 64](choice: i32[N]) -> (
    order: i32[N + X * (BLOCK - 1)],
    owner: i32[(N + X * (BLOCK - 1) + BLOCK - 1) // BLOCK],
    padded: i32[],
) {
    count: i32[X] = 0
    count[choice[n]] += 1
    blocks[e] = (count[e] + BLOCK - 1) // BLOCK
    first[e] = cumsum(blocks[e], along=e, exclusive=true)
    padded = sum(blocks[e] for e) * BLOCK
    order[i] = N
    forall e, n {
        place = cumsum(choice[n] == e, along=n, exclusive=true)
        if choice[n] == e {
            order[first[e] * BLOCK + place] = n
        }
    }
    owner[i] = -1
    forall e, i in 0..blocks[e] {
        owner[first[e] + i] = e
    }
}
