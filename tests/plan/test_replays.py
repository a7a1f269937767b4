"""Scans that keep a state for each chunk, and replay the steps in between, give what PyTorch gives."""

from pathlib import Path

import pytest
import torch
from plan.planning import class_of, definition_of, planned, random, run, whole_numbers

import dslc
from dslc.backends import BACKENDS
from dslc.plan import plan
from dslc.plan.cost.cards import card_for
from dslc.plan.schedule import Schedule
from dslc.plan.target import Target
from dslc.program.build import evaluate
from dslc.program.steering import plain
from dslc.runtime.derivatives import passes_of

TRAINING = (Path(__file__).parents[2] / "benchmarks" / "training.k").read_text()
SITE = "replay scans over 0..T"


def replaying(length, *others):
    return Schedule(choices=((SITE, length), *others))


@pytest.fixture
def first_plan(monkeypatch):
    """Any plan with the pinned choices will do."""
    monkeypatch.setattr("dslc.plan.search.plans._EFFORT", 0)


def stored_by(plan):
    stores = (store for stage in plan.stages for store in stage.group.statements)
    return {store.tensor for store in stores if store.tensor.role == "temporary"}


def assert_no_state_for_each_step(source, sizes, backend, schedule, name=None):
    shapes = [tensor.shape for tensor in stored_by(planned(source, sizes, backend, name, schedule=schedule))]
    assert shapes
    assert not any(evaluate(size, sizes) == sizes["T"] for shape in shapes for size in shape)


def linrec(a, x, init=0.0, reset=None, *, reverse=False, exclusive=False):
    """Along the first dimension."""
    state, states = init + 0 * x[0], [None] * len(x)
    for t in range(len(x))[:: -1 if reverse else 1]:
        before = state if reset is None else torch.where(reset[t], init, state)
        state = a[t] * before + x[t]
        states[t] = before if exclusive else state
    return torch.stack(states)


def check_backward(source, expected, arguments, backend, length):
    """Runs the derived backward kernel with chunks of this length."""
    text = dslc.compile(source).emit("grad")
    leaves = [each.clone().requires_grad_(each.is_floating_point()) for each in arguments]
    result = expected(*leaves)
    seed = random(*result.shape, device=result.device).double() - 0.25
    wanted = torch.autograd.grad(result, [leaf for leaf in leaves if leaf.requires_grad], seed)
    forward = run(text, "reference", *arguments, name="f_forward")
    saved = () if torch.is_tensor(forward) else forward[1:]
    got = run(text, backend, *arguments, *saved, seed, name="f_backward", schedule=replaying(length))
    torch.testing.assert_close(tuple(got), wanted)


@pytest.mark.parametrize(("steps", "reverse", "length"), [(16, False, 4), (19, True, 8)])
def test_gradients_of_a_recurrence_with_resets_and_a_first_state(backend, first_plan, device, steps, reverse, length):
    source = f"""kernel f(a: f64[T, C], x: f64[T, C], first: f64[C], fresh: bool[T, C]) -> (h: f64[T, C]) {{
        h[t, c] = linrec(a[t, c], x[t, c], along=t, init=first[c], reset=fresh[t, c], reverse={str(reverse).lower()})
    }}"""
    a, x, fresh = random(3, steps, 5, device=device).double()
    arguments = a, x, random(5, device=device).double(), fresh > 1.5
    check_backward(source, lambda *given: linrec(*given, reverse=reverse), arguments, backend, length)


def test_gradients_of_a_selective_scan(backend, first_plan, device):
    source = """kernel f(x: f64[T, C], step: f64[T, C], decay: f64[C, 3], write: f64[T, 3]) -> (y: f64[T, C]) {
        h[t, c, n] = linrec(exp(step[t, c] * decay[c, n]), x[t, c] * write[t, n], along=t)
        y[t, c] = sum(h[t, c, n] * write[t, n] for n)
    }"""

    def expected(x, step, decay, write):
        return (linrec((step[..., None] * decay).exp(), x[..., None] * write[:, None]) * write[:, None]).sum(-1)

    x, step = random(2, 7, 5, device=device).double()
    arguments = x, step, -random(5, 3, device=device).double().abs(), random(7, 3, device=device).double()
    check_backward(source, expected, arguments, backend, 2)


def test_gradients_of_an_exclusive_product(backend, first_plan, device):
    source = """kernel f(x: f64[C, T], w: f64[C, T]) -> (y: f64[C, T]) {
        y[c, t] = cumprod(x[c, t], along=t, exclusive=true) * w[c, t]
    }"""
    x, w = random(2, 3, 9, device=device).double()
    x[0, 5] = 0
    check_backward(source, lambda x, w: linrec(x.T, 0 * x.T, 1.0, exclusive=True).T * w, (x, w), backend, 4)


SPELLED = """kernel f(x: f32[T, C]) -> (y: f32[T, C], rows: f32[T], columns: f32[C]) {
    up[t, c] = cumsum(x[t, c], along=t)
    down[t, c] = cummax(up[t, c], along=t, reverse=true)
    rest[t, c] = cumsum(x[t, c], along=t, reverse=true, exclusive=true)
    y[t, c] = up.fill(7)[t - 1, c] * rest[t, c] + down.fill(-3)[t + 1, c]
    rows[t] = sum(up[t, c] * rest[t, c] for c)
    columns[c] = max(down[t, c] - rest[t, c] for t if x[t, c] != 1)
}"""


def test_readers_replay_earlier_states_and_scans_of_scans(backend, first_plan, device):
    x, schedule = whole_numbers(19, 6, device=device), replaying(4, ("chunks of t_piece", 2))
    y, rows, columns = run(SPELLED, backend, x, schedule=schedule)
    up = x.cumsum(0)
    down, rest = up.flip(0).cummax(0).values.flip(0), x.sum(0) - up
    earlier, later = torch.cat([x.new_full((1, 6), 7), up[:-1]]), torch.cat([down[1:], x.new_full((1, 6), -3)])
    assert torch.equal(y, earlier * rest + later)
    assert torch.equal(rows, (up * rest).sum(1))
    assert torch.equal(columns, (down - rest).masked_fill(x == 1, -torch.inf).amax(0))
    assert_no_state_for_each_step(SPELLED, {"T": 19, "C": 6}, backend, schedule)


def test_a_scan_that_is_read_elsewhere_stays_whole(backend, first_plan, device):
    source = """kernel f(inout x: f32[T]) {
        up[t] = cumsum(x[t], along=t)
        down[t in 0..T] = cumsum(x.fill(0)[t - 1], along=t, reverse=true)
        x[t] = up[T - 1 - t] * down[t]
    }"""
    x = whole_numbers(21, device=device)
    expected = x.cumsum(0).flip(0) * torch.cat([x.new_zeros(1), x[:-1]]).flip(0).cumsum(0).flip(0)
    run(source, backend, x, schedule=replaying(4))
    assert torch.equal(x, expected)


def test_replays_keep_the_reproducible_order(backend, first_plan, device):
    source = """kernel f(a: f32[T, C], x: f32[T, C]) -> (y: f32[T, C], total: f32[C]) {
        up[t, c] = linrec(a[t, c], x[t, c], along=t)
        down[t, c] = cumsum(x[t, c], along=t, reverse=true, exclusive=true)
        y[t, c] = up[t, c] * down[t, c]
        total[c] = sum(up[t, c] + down[t, c] for t)
    }"""
    a, x = random(2, 27, 5, device=device)
    results = run(source, backend, a, x, schedule=replaying(4), reproducible=True)
    assert all(map(torch.equal, results, run(source, "reference", a, x, reproducible=True)))
    up, down = linrec(a.double(), x.double()), x.double().sum(0) - x.double().cumsum(0)
    torch.testing.assert_close(tuple(results), ((up * down).float(), (up + down).sum(0).float()), rtol=1e-4, atol=1e-4)


def test_a_schedule_from_before_replays_keeps_its_launches(first_plan):
    sizes, backend = {"T": 4096, "C": 4096}, "triton"
    whole = planned(SPELLED, sizes, backend, schedule=replaying("no")).schedule
    older = Schedule(None, tuple(choice for choice in whole.choices if choice[0] != SITE), whole.launches)
    assert planned(SPELLED, sizes, backend, schedule=older).schedule == whole


@pytest.mark.parametrize(
    ("name", "sizes", "states"),
    [("recurrence", {"B": 32, "T": 1024, "C": 2048}, 1), ("selective_scan", {"B": 4, "T": 512, "C": 2048}, 16)],
)
def test_a_backward_pass_keeps_less_than_one_state_for_each_step(name, sizes, states):
    definition = definition_of(TRAINING, name)
    forward = definition.steered_program({each.name: each.default for each in definition.signature.constants})
    program = plain(passes_of(forward, None, name).backward)
    chosen = plan(program, class_of(program, sizes), Target(card_for("sm_90"), BACKENDS["tilelang"].features))
    elements = sum(torch.Size(evaluate(size, sizes) for size in tensor.shape).numel() for tensor in stored_by(chosen))
    assert dict(chosen.schedule.choices)[SITE] != "no"
    assert elements <= sizes["B"] * sizes["T"] * sizes["C"] * states / 2


def test_a_zero_stays_zero_through_chunks_whose_factors_overflow(backend, device):
    source = """kernel f(a: f32[T, C], x: f32[T, C]) -> (y: f32[T, C]) {
        h[t, c] = linrec(a[t, c], x[t, c], along=t)
        g[t, c] = linrec(a[t, c], x[t, c], along=t, reverse=true)
        y[t, c] = h[t, c] + g[t, c]
    }"""
    # With so many channels, a thread walks over the chunks one by one.
    schedule = planned(source, {"T": 256, "C": 1 << 18}, backend, schedule=replaying(4)).schedule
    a, x = torch.full((16, 3), 1e10, device=device), torch.zeros(16, 3, device=device)
    assert torch.equal(run(source, backend, a, x, schedule=schedule), linrec(a, x) + linrec(a, x, reverse=True))
