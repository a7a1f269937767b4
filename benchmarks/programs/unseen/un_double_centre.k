# Takes the row and column means out of a matrix of similarities.
kernel double_centre(x: f32[M, N]) -> (y: f32[M, N]) {
    row[m] = mean(x[m, n] for n)
    column[n] = mean(x[m, n] for m)
    y[m, n] = x[m, n] - row[m] - column[n] + mean(row[k] for k)
}
