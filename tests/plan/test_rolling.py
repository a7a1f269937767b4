"""Threads that walk along a slow axis, with their windows in registers, give what PyTorch gives."""

import math

import pytest
import torch
import torch.nn.functional as F
from plan.planning import example, planned, random, run, whole_numbers

from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError
from dslc.program.ir import reads_in

CHAIN = """kernel f(x: f32[H, W], w: f32[3]) -> (y: f32[H, W], dw: f32[3, W], top: f32[]) {
    g[i in 0..H, j in 0..W] = abs(sum(w[k] * x.fill(0)[i + k - 2, j] for k)) - 1
    y[i, j] = sum(w[k] * g.fill(2)[i - k + 2, j] for k) + g[i, j]
    dw[k, j] = sum(g[i, j] * x.fill(0)[i + k - 2, j] for i)
    top = max(g[i, j] for i, j if g[i, j] != 5)
}"""


def pinned(choices, *launches):
    return Schedule(choices=tuple(choices.items()), launches=launches)


@pytest.mark.parametrize(("rows", "copies"), [(21, ()), (2, ()), (19, (("i", 4),))])
def test_chained_windows_and_their_sums_share_one_walk(backend, device, rows, copies):
    choices = {"sum of 3": "copies", "recompute g": False, "roll y along i": 8}
    schedule = pinned(choices, *[LaunchSchedule(("y",), copies=copies)] * bool(copies))
    x, w = whole_numbers(rows, 12, device=device), whole_numbers(3, device=device)
    y, dw, top = run(CHAIN, backend, x, w, schedule=schedule)
    padded = F.pad(x, (0, 0, 2, 0))
    g = sum(w[k] * padded[k : k + rows] for k in range(3)).abs() - 1
    after = F.pad(g, (0, 0, 0, 2), value=2)
    assert torch.equal(y, sum(w[k] * after[2 - k : 2 - k + rows] for k in range(3)) + g)
    assert torch.equal(dw, torch.stack([(g * padded[k : k + rows]).sum(0) for k in range(3)]))
    assert top == g[g != 5].max()


def test_a_walk_reads_its_input_once_and_stores_no_temporary(backend):
    first = planned(CHAIN, {"H": 4096, "W": 8192}, backend).stages[0]
    assert {store.tensor.name for store in first.group.statements} == {"y", "dw_value_part", "top_value_part"}
    rows = math.prod(count for _, count in first.schedule.copies)
    assert sum(read.tensor.name == "x" for read in reads_in(*first.group.statements)) == rows
    assert sum(map(len, first.riders.values())) == 4


@pytest.mark.parametrize("sign", ["+", "-"])
def test_a_short_sum_keeps_its_order_whichever_way_it_runs(backend, device, sign):
    source = f"""kernel f(x: f32[H, W], w: f32[3, 2]) -> (y: f32[H, W]) {{
        y[i, j] = sum(w[p, q] * x.clamp[i {sign} 2 * p, j + q] for p, q)
    }}"""
    x, w = random(23, 9, device=device), random(3, 2, device=device)
    i, j = torch.arange(23, device=device)[:, None], torch.arange(9, device=device)
    step = int(f"{sign}2")
    terms = [w[p, q] * x[(i + step * p).clamp(0, 22), (j + q).clamp(0, 8)] for p in range(3) for q in range(2)]
    y = run(source, backend, x, w, schedule=pinned({"sum of 3 x 2": "copies", "roll y along i": 4}))
    assert torch.equal(y, sum(terms[1:], terms[0]))


def test_a_wide_window_rolls_over_the_maxima_of_its_rows(backend, device):
    img = random(37, 24, device=device)
    img[20, 3] = math.nan
    schedule = pinned({"max of 15 x 15": "passes", "max of 15": "copies", "roll out along y": 16})
    expected = F.max_pool2d(img[None], 15, 1, 7)[0]
    out = run(example("dilate.k"), backend, img, schedule=schedule)
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)


def test_a_strided_window_of_narrow_integers_rolls(backend, device):
    source = """kernel f(x: u8[H, W]) -> (y: u8[(H + 1) // 2, W]) {
        y[i, j] = max(x.fill(0)[2 * i + p, j] for p in -1..=1)
    }"""
    x = (whole_numbers(27, 16, device=device) + 20).to(torch.uint8)
    y = run(source, backend, x, schedule=pinned({"max of 3": "copies", "roll y along i": 4}))
    assert torch.equal(y, F.max_pool2d(x[None].float(), (3, 1), (2, 1), (1, 0))[0].to(torch.uint8))


def test_a_walk_that_updates_in_place_sees_only_old_rows(backend, device):
    source = "kernel f(inout x: f32[H, W]) { x[i in 1..H - 1, j] = x[i - 1, j] - x[i + 1, j] }"
    x = whole_numbers(30, 8, device=device)
    expected = torch.cat([x[:1], x[:-2] - x[2:], x[-1:]])
    run(source, backend, x, schedule=pinned({"roll x along i": 4}))
    assert torch.equal(x, expected)


def test_a_window_whose_reads_may_fault_does_not_roll():
    source = """kernel f(x: f32[H, W], at: i64[W]) -> (y: f32[H - 1, W]) {
        y[i in 0..H - 1, j] = x[i, at[j]] + x[i + 1, at[j]]
    }"""
    with pytest.raises(ScheduleError, match="no choice 'roll y along i'"):
        planned(source, {"H": 64, "W": 64}, schedule=pinned({"roll y along i": 8}))
