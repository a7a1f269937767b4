"""Partners' values pass through registers, and rows split into their groups."""

import pytest
import torch
from plan.planning import described, planned, random, run, whole_numbers

from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError, Shape
from dslc.runtime import synchronize

BUTTERFLIES = """fn fly(own, other, upper) = where(upper, other - own, own + other)
kernel f(inout x: f32[M, N]) {
    require N % 128 == 0
    a[m, i] = fly(x[m, i], x[m, i ^ 1], i & 1)
    b[m, i] = fly(a[m, i], a[m, i ^ 12], i & 8)
    x[m, i] = fly(b[m, i], b[m, i ^ 80], i & 64)
}"""


def butterflies(x):
    i = torch.arange(x.shape[1], device=x.device)
    for bits, upper in ((1, 1), (12, 8), (80, 64)):
        x = torch.where(i & upper > 0, x[:, i ^ bits] - x, x + x[:, i ^ bits])
    return x


def with_tile(shape):
    return Schedule(launches=(LaunchSchedule(("x",), tiles=(("i", shape), ("m", Shape(2)))),))


@pytest.mark.parametrize("shape", [Shape(4, 8, 4), Shape(1, 128, 2)])
def test_partners_meet_in_a_thread_a_warp_or_a_block(backend, device, shape):
    x = random(5, 384, device=device)
    expected = butterflies(x)
    run(BUTTERFLIES, backend, x, schedule=with_tile(shape))
    assert torch.equal(x, expected)


def test_butterflies_load_and_store_once(backend):
    text = described(BUTTERFLIES, {"M": 1 << 16, "N": 256}, backend)
    assert text.count("= load ") == text.count(" store ") == 1


def test_a_tile_must_hold_both_partners():
    with pytest.raises(ScheduleError, match="must hold 128 values of i"):
        planned(BUTTERFLIES, {"M": 4, "N": 256}, schedule=with_tile(Shape(1, 32)))


def test_a_partner_out_of_range_is_a_fault(backend, device):
    source = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = x[i ^ 2] }"
    with pytest.raises(IndexError):
        run(source, backend, random(6, device=device)).cpu()
        synchronize()


def test_exchanges_under_reductions_shifts_and_groups(backend, device):
    source = """kernel f(x: i32[M, 16]) -> (total: f32[M], shifted: i32[M, 16], same: bool[M, 16]) {
        a[m, i] = x[m, i] - 2 * x[m, i ^ 5]
        odd[m, i] = a[m, i] % 2 == 1
        total[m] = sum(f32(a[m, k]) * k for k)
        shifted[m, i] = a.wrap[m, i + 3]
        same[m, i] = odd[m, i] == odd[m, i ^ 8]
    }"""
    x, i = whole_numbers(9, 16, device=device).int(), torch.arange(16, device=device)
    a = x - 2 * x[:, i ^ 5]
    total, shifted, same = run(source, backend, x, schedule=Schedule(choices=(("sum of 16", "loop"),)))
    assert torch.equal(total, (a * i).sum(1).float()) and torch.equal(shifted, a.roll(-3, 1))
    assert torch.equal(same, a % 2 == a[:, i ^ 8] % 2)


@pytest.mark.parametrize("size", [3, 4])
def test_small_matrices_stay_in_registers_and_sum_in_order(backend, device, size):
    source = f"""kernel f(x: f32[T, {size}, {size}]) -> (y: f32[T, {size}, {size}]) {{
        y[t, i, j] = abs(x[t, i, j])
        y[t, i, j] = y[t, i, j] / sum(y[t, k, j] for k)
        y[t, i, j] = y[t, i, j] / sum(y[t, i, k] for k)
        y[t, i, j] = y[t, i, j] / sum(y[t, k, j] for k)
    }}"""
    text = described(source, {"T": 1 << 14}, backend)
    assert text.count("= load ") == text.count(" store ") == 1
    x = random(37, size, size, device=device)
    expected = x.abs().cpu()
    for dim in (1, 2, 1):
        expected = expected / sum(expected.split(1, dim))
    schedule = Schedule(choices=(("exchange within small dimensions", True),))
    assert torch.equal(run(source, backend, x, schedule=schedule).cpu(), expected)


@pytest.mark.parametrize(
    ("head", "size", "count", "rule"),
    [("", "N // 4", "4", "N % 4 == 0"), (", G: i64", "G", "N // G", "G > 0 and N % G == 0")],
)
def test_groups_of_run_time_size_share_a_grid_with_their_statistics(backend, device, head, size, count, rule):
    source = f"""kernel f(x: f32[M, N]{head}) -> (y: f32[M, N]) {{
        require {rule}
        size = {size}
        top[m, g in 0..{count}] = max(x[m, g * size + k] for k in 0..size)
        y[m, n] = x[m, n] - top[m, n // size] + n % size
    }}"""
    x, schedule = random(3, 4, 25, device=device), Schedule(choices=((f"groups of {size}", True),))
    whole = Schedule(choices=(("chunks of dimension 1 of x", "no"),))
    (stage,) = planned(source, {"M": 4096, "N": 4096, "G": 1024}, backend, schedule=whole).stages
    assert len(stage.group.grid) == 2 and len(stage.group.statements) == 1
    result = run(source, backend, x.flatten(1), *[25] * bool(head), schedule=schedule)
    assert torch.equal(result, (x - x.amax(2, True) + torch.arange(25, device=device)).flatten(1))
