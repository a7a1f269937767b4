"""A row that is updated from its own elements waits in registers, and needs no copy in memory."""

import pytest
import torch
import torch.nn.functional as F
from plan.planning import pinned, planned, run, whole_numbers

from dslc.plan.schedule import Schedule, ScheduleError, Shape

HELD, COPIED = (Schedule(choices=(("hold the rows of x", way),)) for way in (True, False))
UPDATES = {
    "x[m, N - 1 - n]": lambda x: x.flip(1),
    "x.fill(0)[m, n - 1]": lambda x: F.pad(x, (1, -1)),
    "x[m, (n + 5) % N]": lambda x: x.roll(-5, 1),
    "x.clamp[m, n - 1] + x[m, n] + x.clamp[m, n + 1]": lambda x: F.pad(x, (1, 1), "replicate").unfold(1, 3, 1).sum(2),
    "x[m, N - 1 - n] - max(x[m, k] for k)": lambda x: x.flip(1) - x.amax(1, True),
}
CONVOLUTION_STEP = """kernel f(new: f32[B, C], inout x: f32[B, C, 3], w: f32[C, 4]) -> (y: f32[B, C]) {
    y[b, c] = sum(x[b, c, k] * w[c, k] for k in 0..3) + new[b, c] * w[c, 3]
    %s
}"""
SHIFTS = [
    "x[b, c, k] = where(k < 2, x[b, c, k + 1], new[b, c])",
    "x[b, c, k] = where(k < 2, x.clamp[b, c, k + 1], new[b, c])",
    "x[b, c, k in 0..2] = x[b, c, k + 1]\nx[b, c, 2] = new[b, c]",
]


def update(value):
    return f"kernel f(inout x: f32[M, N]) {{ x[m, n] = {value} }}"


def stored_tensors(plan):
    return [{store.tensor.name for store in stage.group.statements} for stage in plan.stages]


@pytest.mark.parametrize("value", UPDATES)
def test_a_row_is_read_and_written_once(backend, value):
    assert stored_tensors(planned(update(value), {"M": 16384, "N": 2048}, backend)) == [{"x"}]


@pytest.mark.parametrize("value", UPDATES)
@pytest.mark.parametrize("length", [6, 1003])
def test_each_point_sees_the_old_row(backend, device, value, length):
    old = whole_numbers({"cpu": 5, "cuda": 5000}[device], length, device=device)
    run(update(value), backend, x := old.clone(), schedule=HELD)
    assert torch.equal(x, UPDATES[value](old))


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_step_of_a_convolution_is_one_launch(backend, device, shift):
    source = CONVOLUTION_STEP % shift
    assert stored_tensors(planned(source, {"B": 256, "C": 8192}, backend)) == [{"x", "y"}]
    new, old, w = (whole_numbers(*shape, device=device) for shape in [(5, 300), (5, 300, 3), (300, 4)])
    y = run(source, backend, new, x := old.clone(), w, schedule=HELD)
    window = torch.cat([old, new[..., None]], 2)
    assert torch.equal(y, (window * w).sum(2)) and torch.equal(x, window[..., 1:])


@pytest.mark.parametrize(("length", "schedule"), [(5000, None), (64, COPIED)], ids=["too long", "pinned"])
def test_other_rows_are_copied(backend, device, length, schedule):
    source, old = update("x[m, N - 1 - n]"), whole_numbers(3, length, device=device)
    options = {"schedule": schedule} if schedule else {}
    assert "x_before" in set().union(*stored_tensors(planned(source, {"M": 3, "N": length}, backend, **options)))
    run(source, backend, x := old.clone(), **options)
    assert torch.equal(x, old.flip(1))


def test_a_schedule_pins_a_copy_that_its_own_launches_would_not_need():
    source = """kernel f(inout x: f32[M, (N + 3) // 4], s: bool[N]) -> (y: f32[M, (N + 3) // 4]) {
        forall m, n in (N + 3) // 4 // 2..(N + 3) // 4 {
            v = x[m, n // 2]
            x[m, n] = x[m, n] + x.reflect[m, n] + sum(x[m, n] for j in 0..M if n % 2 == 2)
            x[m, n] += v
        }
        y[m, n] = y.fill(0)[m, n]
    }"""
    sizes = {"M": 100_000, "N": 64}
    schedule = planned(source, sizes, "tilelang").schedule
    assert planned(source, sizes, "tilelang", schedule=schedule).schedule == schedule


@pytest.mark.parametrize("before", [1.0, -1.0])
@pytest.mark.parametrize("fuse", [True, False])
def test_a_tensor_of_rank_0_decides_its_own_update(backend, device, before, fuse):
    source = "kernel f(x: f32[N], inout s: f32[]) { if s > 0 { s += sum(x[n] for n) } else { s += 7 } }"
    x, s = torch.full([5], -2.0, device=device), torch.tensor(before, device=device)
    run(source, backend, x, s, fuse=fuse)
    assert s == before + (x.sum() if before > 0 else 7)


def test_a_tile_must_take_the_whole_row(backend):
    source, sizes = update("x[m, N - 1 - n]"), {"M": 16384, "N": 512}
    schedule = pinned(source, sizes, backend, taking=[True], tiles=(("n", Shape(threads=128)),))
    with pytest.raises(ScheduleError, match="a tile must hold 512 values of n, which are overwritten"):
        planned(source, sizes, backend, schedule=schedule)
