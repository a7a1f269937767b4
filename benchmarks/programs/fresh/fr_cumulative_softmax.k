# The master gate of an ordered-neuron LSTM: the running sum of a softmax.
kernel cumulative_softmax(x: f16[M, N]) -> (y: f16[M, N]) {
    top[m] = max(x[m, n] for n)
    total[m] = sum(exp(x[m, n] - top[m]) for n)
    y[m, n] = cumsum(exp(x[m, n] - top[m]), along=n) / total[m]
}
