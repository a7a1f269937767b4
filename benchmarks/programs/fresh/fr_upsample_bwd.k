# The gradient of upsampling a channels-last image by nearest neighbours.
kernel upsample_bwd(dy: bf16[B, 2 * H, 2 * W, C]) -> (dx: bf16[B, H, W, C]) {
    dx[b, i // 2, j // 2, c] += dy[b, i, j, c]
}
