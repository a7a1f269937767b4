# The sum of all pixels above and to the left of each one, itself included.
kernel integral_image(img: u8[H, W]) -> (sums: i64[H, W]) {
    sums[y, x] = cumsum(cumsum(img[y, x], along=x), along=y)
}
