"""Scans that are split at their resets, or copied along with reductions, give what PyTorch gives."""

import math

import pytest
import torch
from plan.planning import described, pinned, planned, run, whole_numbers

import dslc
from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError, Shape

SPLIT = Schedule(choices=(("split y_segmented_sum at its resets", True),))


def periodic(reverse, phase):
    return f"""kernel f(x: f32[T, C]) -> (y: f32[T, C]) {{
        y[t, c] = 2 * cumsum(x[t, c], along=t, reverse={str(reverse).lower()}, reset=t % 8 == {phase})
    }}"""


@pytest.mark.parametrize(("reverse", "phase"), [(False, 0), (True, 7)])
def test_a_scan_is_split_at_regular_resets(backend, device, reverse, phase):
    x, total, expected = whole_numbers(19, 5, device=device), 0, {}
    for t in reversed(range(19)) if reverse else range(19):
        expected[t] = total = x[t] + (0 if t % 8 == phase else total)
    y = run(periodic(reverse, phase), backend, x, schedule=SPLIT)
    assert torch.equal(y, 2 * torch.stack([expected[t] for t in range(19)]))
    (stage,) = planned(periodic(reverse, phase), {"T": 4096, "C": 64}, backend, schedule=SPLIT).stages
    assert "t_piece" in stage.schedule.grid


@pytest.mark.parametrize(("reverse", "phase"), [(False, 1), (True, 0)])
def test_a_scan_is_not_split_where_a_piece_would_need_the_one_before(reverse, phase):
    with pytest.raises(ScheduleError, match="has no choice"):
        planned(periodic(reverse, phase), {"T": 64, "C": 64}, schedule=SPLIT)


def test_copies_serve_a_launch_that_scans_both_ways_and_reduces(backend, device):
    source = """kernel f(x: f32[T, C]) -> (before: f32[T, C], after: f32[T, C], top: f32[C]) {
        before[t, c] = cumsum(x[t, c], along=t)
        after[t, c] = cummax(x[t, c], along=t, reverse=true)
        top[c] = max(3 * before[t, c] for t)
    }"""
    launch = planned(source, {"T": 11, "C": 6}, backend).stages[0].schedule
    assert {"before", "after", "top"} <= set(launch.statements)
    x = whole_numbers(11, 6, device=device)
    schedule = Schedule(launches=(LaunchSchedule(launch.statements, copies=(("t", 4),)),))
    before, after, top = run(source, backend, x, schedule=schedule)
    assert torch.equal(before, x.cumsum(0))
    assert torch.equal(after, x.flip(0).cummax(0).values.flip(0))
    assert torch.equal(top, (3 * x).cumsum(0).amax(0))


def test_a_sum_that_keeps_its_order_has_no_copies_along_its_own_axis():
    source = "kernel f(x: f32[N, 8]) -> (y: f32[N]) { y[n] = sum(x[n, k] for k) }"
    schedule = Schedule(
        choices=(("sum of 8", "loop"),), launches=(LaunchSchedule(("y_value", "y"), copies=(("k", 2),)),)
    )
    with pytest.raises(ScheduleError, match="combined in order"):
        planned(source, {"N": 64}, schedule=schedule)


def test_loading_ahead_keeps_the_steps_of_a_cast(backend, device):
    source = "kernel f(x: f32[M, N], at: i8[]) -> (y: f32[]) { y = max(x[at % M, n] for n) }"
    schedule = "[[f.launch]]\nloads_ahead = true\ntiles.n = { threads = 32 }\n"
    x, at = torch.randn(3, 200, device=device), torch.tensor(-2, dtype=torch.int8, device=device)
    assert torch.equal(dslc.compile(source, backend=backend, schedule=schedule)(x, at), x[1].max())


def recurrence(a, b, reverse=False):
    """Along the last dimension, in f64."""
    states, state = {}, 0
    for t in sorted(range(a.shape[-1]), reverse=reverse):
        states[t] = state = a[..., t].double() * state + b[..., t]
    return torch.stack([states[t] for t in sorted(states)], -1)


@pytest.mark.parametrize(
    ("reverse", "tile"),
    [(False, Shape(2, 1, 4)), (True, Shape(2, 4, 2)), (False, Shape(1, 64, 4)), (True, Shape(2, 64, 4))],
)
def test_a_thread_steps_through_its_own_points_of_a_recurrence(device, reverse, tile):
    source = f"""kernel f(a: f32[C, T], b: f32[C, T]) -> (h: f32[C, T]) {{
        h[c, t] = linrec(a[c, t], b[c, t], along=t, reverse={str(reverse).lower()})
    }}"""
    sizes, tiles = {"C": 3, "T": 300}, (("t", tile), ("c", Shape(2, 1, 1)))
    schedule = pinned(source, sizes, "tilelang", taking=["no"], tiles=tiles)
    assert " on from " in described(source, sizes, "tilelang", schedule=schedule)
    a, b = whole_numbers(3, 300, device=device).sign(), whole_numbers(300, 3, device=device).T.contiguous()
    a[2], b[2] = 1e30, 0  # zeros stay zeros, although the factors' product overflows
    assert torch.equal(run(source, "tilelang", a, b, schedule=schedule), recurrence(a, b, reverse).float())


def test_an_infinite_first_factor_reaches_the_initial_state_alone(backend, device):
    source = "kernel f(a: f32[C, T]) -> (h: f32[C, T]) { h[c, t] = linrec(a[c, t], 1, along=t, init=2) }"
    schedule = pinned(source, {"C": 1, "T": 40}, backend, taking=["no"], tiles=(("t", Shape(1, 4, 4)),))
    a = torch.ones(1, 40, device=device)
    a[0, 0] = math.inf
    assert run(source, backend, a, schedule=schedule).isposinf().all()


def test_a_sum_over_states_is_a_loop_where_a_block_holds_each_scan(backend, device):
    source = """kernel f(x: f32[C, T], rate: f32[C, 16], read: f32[16, T]) -> (y: f32[C, T]) {
        h[c, s, t] = linrec(rate[c, s], x[c, t], along=t)
        y[c, t] = sum(read[s, t] * h[c, s, t] for s)
    }"""
    sizes = {"C": 8192, "T": 4096}
    (stage,) = (plan := planned(source, sizes, "tilelang")).stages
    assert {index.name: tile.resident for index, tile in stage.tiles.items()} == {"c": False, "s": False, "t": True}
    x, rate, read = (whole_numbers(*shape, device=device) for shape in ((2, 70), (2, 16), (16, 70)))
    h = recurrence(rate.sign()[..., None].expand(2, 16, 70), x[:, None])
    schedule = Schedule(None, plan.schedule.choices, (LaunchSchedule(stage.group.members),))
    assert torch.equal(run(source, backend, x, rate.sign(), read, schedule=schedule), (read * h).sum(1).float())


def test_a_reduction_may_share_its_index_with_scans_outside_it(backend, device):
    source = """kernel f(x: f32[B, T, C], z: f32[B, C]) -> (y: f32[B, T, C], total: f32[C]) {
        y[b, t, c] = cumsum(x[b, t, c], along=t)
        total[c] = sum(z[b, c] for b)
    }"""
    members = ("y_value", "y", "total_value", "total")
    sizes = {"B": 1 << 16, "T": 1 << 14, "C": 4}
    choices = pinned(source, sizes, backend, taking=["no"]).choices
    schedule = Schedule(None, choices, (LaunchSchedule(members, grid=("c",)),))
    assert len(planned(source, sizes, backend, schedule=schedule).stages) == 1
    x, z = whole_numbers(3, 20, 4, device=device), whole_numbers(3, 4, device=device)
    y, total = run(source, backend, x, z, schedule=schedule)
    assert torch.equal(y, x.cumsum(1)) and torch.equal(total, z.sum(0))


@pytest.mark.parametrize(("reverse", "chunks"), [(False, "no"), (True, "no"), (False, 16), (True, 16)])
def test_a_previous_state_does_not_pass_through_memory(backend, device, reverse, chunks):
    source = f"""kernel f(a: f32[C, T], b: f32[C, T]) -> (y: f32[C, T]) {{
        h[c, t] = linrec(a[c, t], b[c, t], along=t, reverse={str(reverse).lower()})
        y[c, t] = h.fill(7)[c, t {"+" if reverse else "-"} 1] * 3 + h[c, t]
    }}"""
    assert "temporaries in memory: none" in described(source, {"C": 8192, "T": 2048}, backend)
    a, b = whole_numbers(3, 44, device=device).sign(), whole_numbers(44, 3, device=device).T.contiguous()
    h = recurrence(a, b, reverse).float()
    before = h.roll(-1 if reverse else 1, 1)
    before[:, -1 if reverse else 0] = 7
    schedule = Schedule(choices=(("keep the previous state of h_value", True), ("chunks of dimension 1 of a", chunks)))
    assert torch.equal(run(source, backend, a, b, schedule=schedule), before * 3 + h)


ABREAST = """kernel f(x: f32[N]) -> (y: f32[N], z: f32[N]) {
    total[i] = cumsum(x[i], along=i)
    y[i] = cummax(x[i], along=i) - total[i] + cummin(x[i], along=i)
    z[i] = cummax(total[i], along=i)
}"""


def test_long_scans_of_one_input_share_their_passes(backend, device):
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = cummax(x[i], along=i) - cumsum(x[i], along=i) }"
    assert len(planned(source, {"N": 1 << 26}, backend, schedule=Schedule(choices=(("chain", False),))).launches) == 3
    schedule = Schedule(choices=(("chunks of dimension 0 of x", 16), ("cut scans abreast", True)))
    x = whole_numbers(100, device=device)
    y, z = run(ABREAST, backend, x, schedule=schedule)
    assert torch.equal(y, x.cummax(0).values - x.cumsum(0) + x.cummin(0).values)
    assert torch.equal(z, x.cumsum(0).cummax(0).values)
