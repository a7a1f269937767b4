"""`for` loops, against the same loops in PyTorch."""

import pytest
import torch

import dslc

B, T, D = 3, 13, 4


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def rnn(x, a):
    h, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        steps.append(h := torch.tanh(a * h + each))
    return torch.stack(steps, 1), h


def spikes(x, a):
    v, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        v = a * v + each
        steps.append(v * (v > 0.5))
        v = torch.where(v > 0.5, 0, v)
    return torch.stack(steps, 1), v


def two_taps(x, a):
    steps = [torch.zeros_like(x[:, 0])] * 2
    for each in x.unbind(1):
        steps.append(torch.sin(each + a * steps[-1] - 0.5 * steps[-2]))
    return torch.stack(steps[2:], 1), steps[-1]


def backward_in_place(x, a):
    steps = list(x.unbind(1))
    for t in reversed(range(len(steps) - 1)):
        steps[t] = torch.maximum(steps[t], a * steps[t + 1])
    return torch.stack(steps, 1), steps[0]


def gated(x, a):
    h, c, steps = x[:, 0], torch.ones_like(x[:, 0]), []
    for t, each in enumerate(x.unbind(1)):
        gate = torch.sigmoid(each + a * h - each.amax(1, keepdim=True))
        c = gate * c + (1 - gate) * t
        steps.append(h := torch.tanh(c) + each)
    return torch.stack(steps, 1), c


def shares(x, a):
    h, steps = torch.ones_like(x[:, 0]), []
    for each in x.unbind(1):
        h = h * a + each
        steps.append(h * h.sum(1, keepdim=True))
    return torch.stack(steps, 1), h


def mixing(x, a):
    h, steps = torch.zeros_like(x[:, 0]), []
    for each in x.unbind(1):
        steps.append(h := torch.tanh(h.roll(1, 1) * a + each))
    return torch.stack(steps, 1), h


HEADER = "kernel k(x: f32[B, T, D], a: f32[D]) -> (y: f32[B, T, D], h: f32[B, D])"
RECURRENCES = {
    rnn: "for t in 0..T { h[b, d] = tanh(a[d] * h[b, d] + x[b, t, d]); y[b, t, d] = h[b, d] }",
    spikes: """forall b, d { for t in 0..T {
        h[b, d] = a[d] * h[b, d] + x[b, t, d]
        if h[b, d] > 0.5 { y[b, t, d] = h[b, d]; h[b, d] = 0 }
    } }""",
    two_taps: """for t in 0..T {
        y[b, t, d] = sin(x[b, t, d] + a[d] * y.fill(0)[b, t - 1, d] - 0.5 * where(t > 1, y[b, t - 2, d], 0))
    }
    h[b, d] = y[b, T - 1, d]""",
    backward_in_place: """y[b, t, d] = x[b, t, d]
    for s in 1..T { t = T - 1 - s; y[b, t, d] = max(y[b, t, d], a[d] * y[b, t + 1, d]) }
    h[b, d] = y[b, 0, d]""",
    gated: """o[b, d] = x[b, 0, d]; h[b, d] = 1
    for t in 0..T {
        top[b] = max(x[b, t, d] for d)
        gate[b, d] = sigmoid(x[b, t, d] + a[d] * o[b, d] - top[b])
        h[b, d] = gate[b, d] * h[b, d]; h[b, d] += (1 - gate[b, d]) * t
        o[b, d] = tanh(h[b, d]) + x[b, t, d]
        y[b, t, d] = o[b, d]
    }""",
    shares: """h[b, d] = 1
    for t in 0..T { h[b, d] = h[b, d] * a[d] + x[b, t, d]; y[b, t, d] = h[b, d] * sum(h[b, e] for e) }""",
}
MIXING = "for t in 0..T { h[b, d] = tanh(h[b, (d + 3) % 4] * a[d] + x[b, t, d]); y[b, t, d] = h[b, d] }"


def text_of(function):
    if function is mixing:  # a point can hold a whole row only if its length is fixed
        return f"{HEADER.replace('D', '4')} {{ {MIXING} }}"
    return f"{HEADER} {{\n{RECURRENCES[function]}\n}}"


each_recurrence = pytest.mark.parametrize("function", [*RECURRENCES, mixing], ids=lambda function: function.__name__)


def assert_all_close(actual, expected):
    torch.testing.assert_close([each.cpu() for each in actual], list(expected), rtol=1e-4, atol=1e-4)


def gradients(function, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    results = function(*inputs)
    results = [results] if torch.is_tensor(results) else results
    seeds = [normal(*each.shape, seed=5).to(each.device) for each in results]
    return torch.autograd.grad(results, inputs, seeds)


@each_recurrence
def test_a_recurrence_gives_what_the_loop_does(build, function):
    x, a = normal(B, T, D), normal(D, seed=1) / 2
    assert_all_close(build(text_of(function))(x, a), function(x, a))


@each_recurrence
def test_a_recurrence_is_not_written_out(function):
    x, a = normal(1, 1100, D), normal(D, seed=1) / 4  # more passes than the limit
    assert_all_close(dslc.compile(text_of(function))(x, a), function(x, a))


@each_recurrence
def test_gradients_of_a_recurrence(function):
    x, a, kernel = normal(B, T, D), normal(D, seed=1) / 2, dslc.compile(text_of(function))
    assert_all_close(gradients(kernel, x, a), gradients(function, x, a))
