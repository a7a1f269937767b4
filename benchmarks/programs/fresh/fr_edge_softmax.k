# Graph attention: a softmax over each node's edges, for each head.
kernel edge_softmax(score: f32[E, H], start: i32[V + 1]) -> (y: f32[E, H]) {
    forall v in 0..V, h {
        lse = logsumexp(score[e, h] for e in start[v]..start[v + 1])
        y[e in start[v]..start[v + 1], h] = exp(score[e, h] - lse)
    }
}
