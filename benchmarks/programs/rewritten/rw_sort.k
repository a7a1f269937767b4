kernel sort(x: f32[M, N]) -> (values: f32[M, N], places: i64[M, N]) {
    values[m, r] = min(x[m, n] for n, rank=r)
    places[m, r] = argmin(x[m, n] for n, rank=r)
}
