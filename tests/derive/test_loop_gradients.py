"""The backward pass of a `for` loop: one forward walk that stores the states, and one reverse walk."""

import pytest
import torch
from plan.planning import class_of, program_of

import dslc
from dslc.backends import BACKENDS
from dslc.derive import forward_of
from dslc.derive.forward import differentiable
from dslc.plan import plan
from dslc.plan.cost.cards import card_for
from dslc.plan.target import Target
from dslc.program.expr import Scan
from dslc.program.ir import nodes_in

# Three states, of which the result reads all, and a parameter that only the result uses.
AVERAGE = """kernel k(x: f32[B, T, C], a: f32[C], w: f32[C]) -> (y: f32[B, T, C]) {
    num: f32[B, C] = 0
    den: f32[B, C] = 1
    top: f32[B, C] = -9
    for t in 0..T { forall b, c {
        y[b, t, c] = (num[b, c] + w[c] * x[b, t, c]) / den[b, c] + top[b, c]
        q = max(top[b, c] - exp(a[c]), x[b, t, c])
        num[b, c] = exp(top[b, c] - q) * num[b, c] + x[b, t, c]
        den[b, c] = exp(top[b, c] - q) * den[b, c] + 1
        top[b, c] = q
    } }
}"""
# Stores with indices of their own, a last state, and a range that may be empty.
GATED = """kernel k(x: f32[B, T, C], a: f32[C], w: f32[C]) -> (y: f32[B, T, C], s: f32[B, C]) {
    h[b, c] = x[b, 0, c]
    for t in 1..T {
        s[b, c] = sigmoid(h[b, c]) * s[b, c] + w[c] * x[b, t, c]
        h[b, c] = tanh(a[c] * s[b, c])
        y[b, t, c] = h[b, c] * s[b, c]
    }
}"""
# Nothing but the last states, which their own gradients need.
ENDS = """kernel k(x: f32[B, T, C], a: f32[C], w: f32[C]) -> (y: f32[B, C]) {
    m: f32[B, C] = 1
    v: f32[B, C] = 0
    for t in 1..T {
        v[b, c] = a[c] * v[b, c] + m[b, c]
        m[b, c] = tanh(w[c] * x[b, t, c] * v[b, c])
    }
    y[b, c] = m[b, c] * v[b, c] + x[b, 0, c] * a[c] * w[c]
}"""


def average(x, a, w):
    num, den, top, steps = 0, 1, torch.tensor(-9.0), []
    for each in x.unbind(1):
        steps.append((num + w * each) / den + top)
        q = torch.maximum(top - a.exp(), each)
        num, den, top = (top - q).exp() * num + each, (top - q).exp() * den + 1, q
    return torch.stack(steps, 1)


def gated(x, a, w):
    h, s = x[:, 0], 0 * x[:, 0] * a * w
    steps = [s]
    for each in x.unbind(1)[1:]:
        s = h.sigmoid() * s + w * each
        steps.append((h := torch.tanh(a * s)) * s)
    return torch.stack(steps, 1), s


def ends(x, a, w):
    m, v = 1, 0
    for each in x.unbind(1)[1:]:
        v = a * v + m
        m = torch.tanh(w * each * v)
    return m * v + x[:, 0] * a * w


SOURCES = {average: AVERAGE, gated: GATED, ends: ENDS}


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def assert_same_gradients(function, steps, device="cpu", **options):
    def gradients(call, device):
        inputs = (normal(2, steps, 3), normal(3, seed=1) / 2, normal(3, seed=2))
        inputs = [each.to(device).requires_grad_() for each in inputs]
        results = [results] if torch.is_tensor(results := call(*inputs)) else results
        seeds = [normal(*each.shape, seed=5).to(device) for each in results]
        return [each.cpu() for each in torch.autograd.grad(results, inputs, seeds, materialize_grads=True)]

    actual = gradients(dslc.compile(SOURCES[function], **options), device)
    torch.testing.assert_close(actual, gradients(function, "cpu"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("steps", [1, 6])
@pytest.mark.parametrize("function", SOURCES, ids=lambda function: function.__name__)
def test_gradients_of_several_states(function, steps):
    assert_same_gradients(function, steps)


def test_a_backend_carries_the_gradients_and_their_totals(backend, device):
    assert_same_gradients(gated, 6, device, backend=backend)


def test_a_loop_without_passes_leaves_totals_of_zero(device):
    assert_same_gradients(gated, 1, device, backend="triton")


@pytest.mark.parametrize(("source", "states"), [(AVERAGE, 3), (ENDS, 2)], ids=["average", "ends"])
def test_only_the_states_go_through_memory(source, states):
    forward = forward_of(program := program_of(source))
    backward = forward.backward(differentiable(program)).program()
    target = Target(card_for("sm_90"), BACKENDS["tilelang"].features)
    stages = plan(backward, class_of(backward, {"B": 8, "T": 1024, "C": 768}), target).stages
    stored = {store.tensor for stage in stages for store in stage.group.statements}
    assert sum(tensor.role == "temporary" and len(tensor.shape) == 3 for tensor in stored) == states
    walks = [
        (directions, len(stage.schedule.grid))
        for stage in stages
        for phase in stage.group.phases
        if (directions := {node.reverse for node in nodes_in(*phase.statements) if isinstance(node, Scan)})
    ]
    assert walks == [({False}, 2), ({True}, 2)]
