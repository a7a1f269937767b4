"""A scan's backward pass resumes from the states that the forward pass kept."""

import pytest
import torch
from plan.planning import planned
from plan.test_replays import linrec

import dslc

HEADER = "kernel k(a: {0}[T, C], x: {0}[T, C], again: bool[T]) -> (y: {0}[T, C])"
CASES = {
    "linrec(a[t, c], x[t, c], along=t)": lambda a, x, again: linrec(a, x),
    "linrec(a[t, c], x[t, c], along=t, reverse=true, init=a[0, c]) ** 2": lambda a, x, again: (
        linrec(a, x, a[0], reverse=True) ** 2
    ),
    "linrec(a[t, c], x[t, c], along=t, reset=again[t], init=2) * x[t, c]": lambda a, x, again: (
        linrec(a, x, 2.0, again) * x
    ),
    "sin(cumsum(a[t, c] * x[t, c], along=t, reverse=true, reset=again[t]))": lambda a, x, again: linrec(
        a**0, a * x, reset=again, reverse=True
    ).sin(),
    "cumprod(a[t, c] + x[t, c], along=t)": lambda a, x, again: (a + x).cumprod(0),
    "cummax(a[t, c] * x[t, c], along=t)": lambda a, x, again: (a * x).cummax(0).values,
}


def source(value, dtype="f64"):
    return f"{HEADER.format(dtype)} {{ y[t, c] = {value} }}"


def arguments(steps, device="cpu"):
    a, x = torch.rand(2, steps, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(steps)).to(device)
    return a.requires_grad_(), x.requires_grad_(), torch.arange(steps, device=device) % 11 == 5


def saved_shapes(kernel, *given):
    shapes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(tuple(t.shape)) or t, lambda t: t):
        kernel(*given)
    return shapes


def assert_right(kernel, value, steps, device):
    given = arguments(steps, device)
    results = [(y := f(*given), torch.autograd.grad(y.sin().sum(), given[:2])) for f in (kernel, CASES[value])]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("value", CASES)
def test_gradients_from_checkpoints(value, device):
    kernel = dslc.compile(source(value), backend="reference")
    assert (3, 3) in saved_shapes(kernel, *arguments(24))
    for steps in (1, 8, 9, 23, 24):
        assert_right(kernel, value, steps, "cpu")
    for backend in ["triton", "tilelang"] if device == "cuda" else ["triton"]:
        assert_right(dslc.compile(source(value), backend=backend), value, 43, device)


def test_further_derivatives_pass_through_checkpoints():
    kernel, (a, x, again) = dslc.compile(source(next(iter(CASES))), backend="reference"), arguments(19)
    options = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(lambda a, x: kernel(a, x, again), (a, x), **options)
    assert torch.autograd.gradgradcheck(lambda a, x: kernel(a, x, again), (a, x), fast_mode=True)
    batched = torch.vmap(kernel, (None, 0, None))(a, torch.stack([x, x * x]), again)
    expected = linrec(a, x) + linrec(a, x * x)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), (a, x)) for y in (batched, expected)))


@pytest.mark.parametrize(
    "value",
    ["cumsum(a[t, c] * x[t, c], along=t)", "linrec(a[t, c], x[t, c], along=c)", "sin(cumsum(x[t, 0], along=t))"],
)
def test_none_are_kept_where_they_would_not_help(value):
    assert "states" not in dslc.compile(source(value)).emit("grad")


def test_none_are_kept_of_a_state_that_is_larger_than_its_inputs():
    value = "sum(linrec(a[t, c] / n, x[t, c], along=t) for n in 1..17)"
    assert "states" not in dslc.compile(source(value)).emit("grad")


@pytest.mark.parametrize("name", ["k_forward", "k_backward"])
def test_each_pass_is_one_launch_without_a_fill(name):
    value = "linrec(1 - sigmoid(a[t, c]), sigmoid(a[t, c]) * x[t, c], along=t)"
    text = dslc.compile(source(value, "bf16")).emit("grad")
    [stage] = planned(text, {"T": 4096, "C": 16384}, "tilelang", name).stages
    assert all(store.version == 1 and store.tensor.role == "output" for store in stage.group.statements)


def test_a_recurrence_whose_states_are_needed_runs_once_each_way():
    backward = dslc.compile(source("sin(linrec(a[t, c], x[t, c], along=t))")).emit("grad").split("k_backward")[1]
    assert backward.count("= linrec(") == 2
