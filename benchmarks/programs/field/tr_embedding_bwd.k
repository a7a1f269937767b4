kernel embedding_bwd(dy: bf16[T, D], ids: i64[T], V: i64) -> (dtable: bf16[V, D]) {
    dtable[ids[t], d] += dy[t, d]
}
