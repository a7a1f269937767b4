"""A temporary that never leaves a block stays in shared memory, and long rows are cut so that it can."""

import pytest
import torch
import torch.nn.functional as F
from plan.planning import described, pinned, planned, run, whole_numbers

from dslc.plan.explain import temporaries
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape

WINDOW = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
    y[m, n] = sum(x.clamp[m, n - k] for k in 0..100)
}"""
TWO_STAGES = """kernel f(x: f32[M, N]) -> (y: f32[M, N - 9]) {
    pair[m, n in 0..N] = f16(x[m, n] * x.fill(1)[m, n + 1] % 7 % 3)
    odd[m, n in 0..N] = x[m, n] % 5 % 2 == 1
    y[m, n in 0..N - 9] = sum(pair[m, n + k] * odd[m, n + 9 - k] for k in 0..10)
}"""
GATHER = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
    total[m, n] = cumsum(x[m, n], along=n)
    y[m, n] = total[m, N - 1 - n]
}"""
COUNTS = """kernel f(x: i32[M, N]) -> (y: i32[M, N]) {
    seen: i32[M, 16]
    seen[m, x[m, n] & 15] += 1
    y[m, n] = seen[m, x[m, n] & 15]
}"""


def window_sums(x):
    return F.pad(x[:, None], (99, 0), mode="replicate")[:, 0].unfold(1, 100, 1).sum(2)


def two_stages(x):
    pair, odd = x * F.pad(x[:, 1:], (0, 1), value=1) % 7 % 3, x % 5 % 2 == 1
    return (pair.unfold(1, 10, 1) * odd.unfold(1, 10, 1).flip(2)).sum(2)


def in_one_launch(choices):
    return Schedule(None, tuple(choices.items()), (LaunchSchedule(),))


def in_shared_memory(source, sizes, schedule):
    return [stage.shared for stage in planned(source, sizes, "tilelang", schedule=schedule).stages if stage.shared]


@pytest.mark.parametrize("sizes", [{"M": 8192, "N": 4096}, {"M": 8192, "N": 8192}, {"M": 4, "N": 1 << 24}])
def test_a_wide_window_moves_its_rows_once(sizes):
    text = described(WINDOW, sizes, "tilelang")
    assert "1 launch\n" in text and "in shared memory" in text and "temporaries in memory: none" in text


def test_what_a_later_launch_reads_stays_in_memory():
    source = GATHER.replace("N]) {", "N], z: f32[N]) {").replace("- n]", "- n]\n z[n] = max(total[m, n // 2] for m)")
    plan = planned(source, {"M": 4096, "N": 1024}, "tilelang")
    assert temporaries(plan) and not any(stage.shared for stage in plan.stages)


@pytest.mark.parametrize("length", [1025, 2048, 2500])
@pytest.mark.parametrize(
    ("source", "expected", "choices"),
    [
        (WINDOW, window_sums, {"sum of 100": "passes", "sum of 20": "copies"}),
        (TWO_STAGES, two_stages, {"recompute pair": False, "recompute odd": False, "sum of 10": "copies"}),
    ],
    ids=["a wide window", "two stages"],
)
def test_stretches_with_halos(source, expected, choices, length, device):
    sizes, x = {"M": 3, "N": length + 9}, whole_numbers(3, length + 9, device=device)
    schedule = in_one_launch(choices | {"stretches of y": 1024})
    assert in_shared_memory(source, sizes, schedule)
    assert torch.equal(run(source, "tilelang", x, schedule=schedule), expected(x))


@pytest.mark.parametrize("length", [1, 40, 41])
@pytest.mark.parametrize(("step", "shift"), [(1, -7), (1, 0), (-1, 0)])
def test_the_ends_of_a_clamped_row_stand_in_outside_it(step, shift, length, backend, device):
    place = f"x.clamp[m, n + {step} * k + {shift}]"
    source = f"kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = sum({place} * k for k in 0..12) }}"
    x, n, k = whole_numbers(3, length, device=device), torch.arange(length)[:, None], torch.arange(12)
    places = (n + step * k + shift).clamp(0, length - 1)
    schedule = Schedule(choices=(("ends of x as fills", True),))
    assert torch.equal(run(source, backend, x, schedule=schedule), (x[:, places] * k.to(device)).sum(2))


@pytest.mark.parametrize(("rows", "length"), [(1, 64), (4, 37), (4, 300)])
def test_a_block_keeps_each_of_its_rows(rows, length, device):
    sizes, x = {"M": 7, "N": length}, whole_numbers(7, length, device=device)
    tiles = (("n", Shape(1, 32, 4)), ("m", Shape(1, rows, 1)))
    schedule = pinned(GATHER, sizes, "tilelang", taking=("no",), tiles=tiles)
    assert in_shared_memory(GATHER, sizes, schedule)
    assert torch.equal(run(GATHER, "tilelang", x, schedule=schedule), x.cumsum(1).flip(1))


def test_a_blocks_own_counts(device):
    sizes, x = {"M": 5, "N": 70}, whole_numbers(5, 70, device=device).int()
    schedule = in_one_launch({"gather seen": False})
    assert in_shared_memory(COUNTS, sizes, schedule)
    expected = ((x & 15)[:, :, None] == (x & 15)[:, None]).sum(2).int()
    assert torch.equal(run(COUNTS, "tilelang", x, schedule=schedule), expected)


@pytest.mark.parametrize(
    ("length", "choices"),
    [
        (31, {"sum of 8": "copies", "sum of 3": "copies", "sum of 7": "copies"}),
        (100, {"blocks of 100": 8, "sum of 8": "copies", "sum of 12": "copies", "sum of 4": "copies"}),
    ],
)
def test_launches_that_were_pinned_without_stretches_or_small_blocks_keep_their_plan(length, choices, backend):
    choices = {f"sum of {length}": "passes", **choices}
    schedule = Schedule(None, tuple(choices.items()), (LaunchSchedule(("y_rows",)), LaunchSchedule(("y",))))
    plan = planned(WINDOW.replace("100", str(length)), {"M": 512, "N": 32768}, backend, schedule=schedule)
    assert dict(plan.schedule.choices) == choices and len(plan.stages) == 2
