# Turns decoded pictures into normalized planes, and mirrors some of them.
kernel prepare_images(
    pixels: u8[B, H, W, 3],
    mirrored: bool[B],
    centre: f32[3],
    spread: f32[3],
) -> (y: f16[B, 3, H, W]) {
    y[b, c, h, w in 0..W] = (
        (pixels[b, h, where(mirrored[b], W - 1 - w, w), c] - centre[c]) / spread[c]
    )
}
