# The mean of the messages that reach each node of a graph, or 0 if none does.
kernel scatter_mean(message: f32[E, D], node: i64[E], V: i64) -> (y: f32[V, D]) {
    degree: i32[V] = 0
    degree[node[e]] += 1
    y[node[e], d] += message[e, d]
    y[v, d] = y[v, d] / max(degree[v], 1)
}
