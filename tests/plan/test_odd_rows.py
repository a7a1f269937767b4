"""Rows that start at any address are read or written in vectors all the same, and give what PyTorch gives."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from plan.planning import described, pinned, planned, random, run, whole_numbers

from dslc.plan.schedule import LaunchSchedule, Schedule, Shape

PEEL = "peel the ends of rows"
PEELED = Schedule(choices=((PEEL, True),))
STATISTICS = """kernel f(x: E[B, M, N]) -> (y: f32[B, M, N], at: i64[B, M], count: i64[B, M]) {
    at[b, m] = argmax(x[b, m, n] for n)
    count[b, m] = sum(n for n if x[b, m, n] > 0)
    y[b, m, n] = x[b, m, n] - sum(x[b, m, k] for k)
}"""


def widths(text, tensor):
    accesses = re.findall(rf"{tensor}_ptr\[.*", text)
    return {int(found[1]) if (found := re.search(r" by (\d+) along", line)) else 1 for line in accesses}


@pytest.mark.parametrize(("dtype", "length"), [("bf16", 3), ("bf16", 14), ("bf16", 15), ("bf16", 301), ("f32", 131)])
def test_a_peeled_row_loses_no_element_and_takes_none_twice(backend, device, dtype, length):
    source = STATISTICS.replace("E[", f"{dtype}[")
    x = whole_numbers(3, 3, length, device=device).to({"bf16": torch.bfloat16, "f32": torch.float32}[dtype])
    y, at, count = run(source, backend, x, schedule=PEELED)
    assert torch.equal(y, x.float() - x.float().sum(2, keepdim=True))
    assert torch.equal(at, x.argmax(2))
    assert torch.equal(count, ((x > 0) * torch.arange(length, device=device)).sum(2))


def test_a_long_odd_row_is_peeled_unasked(backend, device):
    source = """kernel f(x: bf16[M, N]) -> (y: bf16[M, N]) {
        total[m] = logsumexp(x[m, n] for n)
        y[m, n] = x[m, n] - total[m]
    }"""
    sizes = {"M": 4096, "N": 50257}
    text = described(source, sizes, backend)
    assert 8 in widths(text, "x") & widths(text, "y")
    x = random(9, 1001, device=device).bfloat16()
    x[1, :9], x[2, 3:] = -math.inf, -math.inf
    y = run(source, backend, x, schedule=planned(source, sizes, backend).schedule)
    torch.testing.assert_close(y, x.float().log_softmax(1).bfloat16())


@pytest.mark.parametrize("choice", [False, True])
def test_a_schedule_for_odd_rows_serves_even_ones(backend, device, choice):
    source, schedule = "kernel f(x: f32[M, N]) -> (y: f32[M]) { y[m] = max(x[m, n] for n) }", ((PEEL, choice),)
    schedule = planned(source, {"M": 64, "N": 1001}, backend, schedule=Schedule(choices=schedule)).schedule
    x = random(5, 64, device=device)
    assert torch.equal(run(source, backend, x, schedule=schedule), x.amax(1))


def test_a_row_that_is_updated_in_place_is_left_whole(backend):
    source = "kernel f(inout x: bf16[M, N]) { top[m] = max(x[m, n] for n); x[m, n] = x[m, n] - top[m] }"
    assert PEEL not in dict(planned(source, {"M": 4096, "N": 50257}, backend).schedule.choices)


@pytest.mark.parametrize(
    ("dtype", "copies", "tile"),
    [
        ("f32", 4, Shape(2, 64, 1)),
        ("f16", 8, Shape(1, 16, 1)),
        ("f32", 4, Shape(1, 2, 1)),  # too few threads to trade
        ("f64", 2, Shape(1, 32, 1)),
    ],
)
def test_a_window_stores_odd_rows_whole(backend, device, dtype, copies, tile):
    source = f"""kernel f(x: {dtype}[C, L]) -> (y: {dtype}[C, L - 3]) {{
        y[c, i] = max(x[c, i + k] for k in 0..4)
    }}"""
    sizes, tiles = {"C": 3, "L": 560}, (("i_piece", tile), ("c", Shape(1, 2, 1)))
    schedule = pinned(source, sizes, backend, taking=["copies"], copies=(("i", copies),), tiles=tiles)
    text = described(source, sizes, backend, schedule=schedule)
    assert copies in widths(text, "x")
    assert ("swap" in text) == (backend == "tilelang" and tile.threads >= copies)
    x = random(3, 560, device=device).to({"f16": torch.float16, "f32": torch.float32, "f64": torch.float64}[dtype])
    assert torch.equal(run(source, backend, x, schedule=schedule), x.unfold(1, 4, 1).amax(2))


def test_a_pooling_with_odd_rows_loads_vectors_unasked(backend):
    source = "kernel f(x: f32[C, L]) -> (y: f32[C, L + 1]) { y[c, i] = sum(x.fill(0)[c, i + k] for k in -4..4) }"
    assert 4 in widths(described(source, {"C": 2048, "L": 32768}, backend), "x")


def test_a_tensor_of_five_dimensions_takes_vectors(backend, device):
    source = """kernel f(x: f16[B, C, D, H, W]) -> (y: f16[B, C, D, H, (W + 1) // 2]) {
        y[b, c, d, h, j] = max(x.fill(-inf)[b, c, d, h, 2 * j + k] for k in -1..=1)
    }"""
    sizes = {"B": 8, "C": 32, "D": 48, "H": 56, "W": 112}
    text = described(source, sizes, backend)
    assert 8 in widths(text, "x") and min(widths(text, "y")) > 1
    x = random(2, 2, 3, 3, 112, device=device).half()
    y = run(source, backend, x, schedule=planned(source, sizes, backend).schedule)
    assert torch.equal(y, F.max_pool3d(x.float(), (1, 1, 3), (1, 1, 2), (0, 0, 1)).half())


def test_a_row_is_reversed_in_vectors(backend, device):
    source = "kernel f(x: bf16[M, N]) -> (y: bf16[M, N]) { y[m, n] = x[m, N - 1 - n] }"
    schedule = planned(source, sizes := {"M": 4096, "N": 8000}, backend).schedule
    assert widths(described(source, sizes, backend, schedule=schedule), "x") == {8}
    x = random(3, 88, device=device).bfloat16()
    assert torch.equal(run(source, backend, x, schedule=schedule), x.flip(1))


def test_a_row_in_shared_memory_is_not_aligned_like_its_tensor(device):
    source = """kernel f(x: i32[M, N]) -> (y: i32[M, N]) { y[m, n] = cummax(x[m, n], along=n) }"""
    schedule = pinned(source, sizes := {"M": 6, "N": 63}, "tilelang", taking=["no"])
    schedule = Schedule(choices=(*(pair for pair in schedule.choices if pair[0] != PEEL), (PEEL, True)))
    members = [
        name for stage in planned(source, sizes, "tilelang", schedule=schedule).stages for name in stage.group.members
    ]
    schedule = Schedule(None, schedule.choices, (LaunchSchedule(tuple(members)),))
    assert widths(described(source, sizes, "tilelang", schedule=schedule).replace("_shared", "_ptr"), "y_value") == {1}
    x = whole_numbers(6, 63, device=device).int()
    assert torch.equal(run(source, "tilelang", x, schedule=schedule), x.cummax(1).values)
