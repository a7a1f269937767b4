# Moves the values to keep to the front, in order. The rest of the result is 0.
kernel compact[E = f32](x: E[N], keep: bool[N]) -> (kept: E[N], count: i64[]) {
    forall i {
        place = cumsum(keep[i], along=i, exclusive=true)
        if keep[i] {
            kept[place] = x[i]
        }
    }
    count = sum(keep[i] for i)
}
