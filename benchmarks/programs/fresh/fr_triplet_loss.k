kernel triplet_loss(anchor: f32[B, D], near: f32[B, D], far: f32[B, D]) -> (loss: f32[]) {
    to_near[b] = sqrt(sum((anchor[b, d] - near[b, d]) ** 2 for d))
    to_far[b] = sqrt(sum((anchor[b, d] - far[b, d]) ** 2 for d))
    loss = mean(max(to_near[b] - to_far[b] + 1, 0) for b)
}
