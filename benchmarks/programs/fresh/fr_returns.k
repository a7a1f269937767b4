# Discounted returns of many environments, with time first. An episode's end cuts them off.
kernel returns(reward: f32[T, E], done: bool[T, E]) -> (value: f32[T, E]) {
    value[t, e] = linrec(where(done[t, e], 0, 0.99), reward[t, e], along=t, reverse=true)
}
