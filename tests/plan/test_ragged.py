"""Ranges that data decide, in parts."""

import itertools

import pytest
import torch
from plan.planning import planned, run, whole_numbers

from dslc.plan.schedule import Schedule
from dslc.program.expr import Index
from dslc.program.ir import nodes_in
from dslc.runtime import synchronize

LENGTHS = [0, 3, 0, 0, 150, 1, 17, 0]
PARTS = [4, "balanced 6"]
POOL = """kernel f(x: f32[T, D], start: i32[B + 1]) -> (y: f32[B, D]) {
    y[b in 0..B, d] = sum(x[t, d] for t in start[b]..start[b + 1])
}"""
UNPAD = """kernel f(x: f32[B, W, D], start: i64[B + 1], inout y: f32[T, D]) {
    forall b in 0..B, i in 0..start[b + 1] - start[b], d {
        y[start[b] + i, d] += x[b, i, d]
    }
}"""


def pinned(site, option):
    return Schedule(choices=((site, option),))


def offsets(lengths, device, dtype=torch.int32):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=dtype, device=device)


@pytest.mark.parametrize("parts", PARTS)
def test_a_sum_in_parts(backend, device, parts):
    x, schedule = whole_numbers(sum(LENGTHS), 5, device=device), pinned("parts of t in y_value", parts)
    y = run(POOL, backend, x, offsets(LENGTHS, device), schedule=schedule)
    assert torch.equal(y, torch.stack([bag.sum(0) for bag in x.split(LENGTHS)]))
    assert run(POOL, backend, x, offsets([], device), schedule=schedule).shape == (0, 5)


@pytest.mark.parametrize("parts", PARTS)
def test_parts_are_combined_in_order(backend, device, parts):
    source = """fn latest(a, b) = where(b < 0, a, b)
    kernel f(x: i32[T], first: i32[B], last: i32[B]) -> (y: i32[B]) {
        y[b in 1..B] = reduce(latest, x[t] for t in first[b]..last[b], identity=-1)
    }"""
    x = torch.arange(200, dtype=torch.int32, device=device)
    x[170:] = -1
    first, last = torch.tensor([[0, 0, 90, 20, 180], [9, 200, 10, 120, 190]], dtype=torch.int32, device=device)
    y = run(source, backend, x, first, last, schedule=pinned("parts of t in y_value", parts))
    assert y.tolist() == [0, 169, -1, 119, -1]


@pytest.mark.parametrize("parts", PARTS)
def test_a_store_in_parts_reaches_each_point_once(backend, device, parts):
    x, y = whole_numbers(len(LENGTHS), 150, 3, device=device), torch.ones(sum(LENGTHS), 3, device=device)
    run(UNPAD, backend, x, offsets(LENGTHS, device, torch.int64), y, schedule=pinned("parts of i in y", parts))
    assert torch.equal(y, 1 + torch.cat([row[:length] for row, length in zip(x, LENGTHS, strict=True)]))


@pytest.mark.parametrize("parts", PARTS)
def test_a_corrupt_offset_raises_at_once(backend, device, parts):
    x, y = torch.ones(2, 9, 3, device=device), torch.ones(12, 3, device=device)
    with pytest.raises(IndexError):
        run(UNPAD, backend, x, torch.tensor([0, 3, 2**62], device=device), y, schedule=pinned("parts of i in y", parts))
        synchronize()


def test_no_rows_mean_no_loop_over_their_parts(backend, device):
    source = """kernel f(x: f32[M], last: i64[N], w: f32[M, N]) -> (y: f32[M, N]) {
        y[m, n] = w[m, n] * max(x[k] for k in 0..min(last[n], M))
    }"""
    x, last, w = torch.ones(3, device=device), offsets([], device, torch.int64)[:0], torch.ones(3, 0, device=device)
    assert run(source, backend, x, last, w, schedule=pinned("parts of k in y_max", "balanced 5")).shape == (3, 0)


@pytest.mark.parametrize("source", [POOL, UNPAD], ids=["sum", "store"])
def test_few_long_ranges_fill_the_card(backend, source):
    sizes = {"T": 1 << 20, "D": 64, "B": 3, "W": 1 << 20}
    plan = planned(source, sizes, backend)
    blocks = max(stage.forecast.counting(sizes).counts.blocks for stage in plan.stages)
    assert blocks >= plan.context.target.card.multiprocessors


@pytest.mark.parametrize(
    ("bounds", "subscripts", "mean"),
    [
        ("a[b]..a[b + 1]", "0, i", 128),
        ("0..a[b + 1] - a[b]", "0, a[b] + i", 128),
        ("a[b]..c[b]", "0, i", 128),
        ("a[b]..a[b] + c[b]", "0, i", 128),
        ("0..c[b]", "b, i", 4096),
        ("0..c[b]", "b, i // 16", 65536),
        ("max(c[b] - 100, 0)..c[b]", "b, i", 100),
    ],
)
def test_lengths_are_estimated_from_the_room_that_they_have(bounds, subscripts, mean):
    source = f"""kernel f(x: f32[B, N], a: i32[B + 1], c: i32[B]) -> (y: f32[B]) {{
        y[b in 0..B] = sum(x[{subscripts}] for i in {bounds})
    }}"""
    context = planned(source, {"B": 32, "N": 4096}, fuse=False).context
    indices = [node for node in nodes_in(*context.program.statements) if isinstance(node, Index) and node.name == "i"]
    assert {context.length(index) for index in indices} == {mean}


@pytest.mark.parametrize("parts", [256, 512])
def test_parts_that_are_rounded_up_add_no_bytes_to_the_prediction(parts):
    """80 points for each of 256 parts become 96, so the last parts are empty."""
    sizes = {"B": 4, "W": 20480, "D": 64, "T": 1 << 17}
    plan = planned(UNPAD.replace("+=", "="), sizes, "tilelang", schedule=pinned("parts of i in y", parts))
    read = sum(stage.forecast.counting(sizes).counts.read for stage in plan.stages)
    assert read == pytest.approx(4 * 20480 * 64 * 4, rel=0.1)
