"""Scans that are split at their resets, or copied along with reductions, give what PyTorch gives."""

import pytest
import torch
from plan.planning import planned, run, whole_numbers

import dslc
from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError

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
