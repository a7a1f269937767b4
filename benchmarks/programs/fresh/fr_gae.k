# Generalized advantage estimation. `done` marks an episode's last step.
kernel gae(
    reward: f32[B, T],
    value: f32[B, T],
    done: bool[B, T],
    gamma: f32 = 0.99,
    lambda: f32 = 0.95,
) -> (advantage: f32[B, T], target: f32[B, T]) {
    forall b, t {
        discount = where(done[b, t], 0, gamma)
        surprise = reward[b, t] + discount * value.fill(0)[b, t + 1] - value[b, t]
        advantage[b, t] = linrec(discount * lambda, surprise, along=t, reverse=true)
    }
    target[b, t] = advantage[b, t] + value[b, t]
}
