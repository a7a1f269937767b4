# The deepest fall of each series from an earlier peak.
kernel drawdown(change: f32[S, T]) -> (worst: f32[S]) {
    level[s, t] = cumsum(change[s, t], along=t)
    peak[s, t] = cummax(level[s, t], along=t)
    worst[s] = max(peak[s, t] - level[s, t] for t)
}
