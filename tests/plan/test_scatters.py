"""Scatters as gathers, and the places in which atomics accumulate."""

import re

import pytest
import torch
from plan.planning import described, planned, run, whole_numbers
from torch.nn import functional

from dslc.plan.cost.strides import Path, strides_of
from dslc.plan.schedule import Schedule
from dslc.program.text import show
from dslc.runtime import synchronize


def pinned(**choices):
    return Schedule(choices=tuple((site.replace("_", " "), option) for site, option in choices.items()))


def has_atomics(plan):
    return any(store.accumulate for stage in plan.stages for store in stage.group.statements)


def places(count, size, device):
    return torch.randint(size, (count,), generator=torch.Generator().manual_seed(count)).to(device)


@pytest.mark.parametrize(("stride", "dilation"), [(1, 1), (2, 1), (3, 2)])
def test_a_transposed_convolution_is_a_gather(backend, device, stride, dilation):
    source = f"""kernel f(x: f32[T], w: f32[5]) -> (y: f32[{stride} * (T - 1) + {4 * dilation + 1}]) {{
        forall t, k {{ y[{stride} * t + {dilation} * k] += (x[t] * x[t] + 1) * abs(x[t]) * w[k] }}
    }}"""
    # Where most taps miss an element, the cost model may well prefer atomics.
    schedule = pinned(gather_y=True) if dilation > 1 else Schedule()
    assert not has_atomics(planned(source, {"T": 1 << 22}, backend, schedule=schedule))
    x, w = whole_numbers(37, device=device), whole_numbers(5, device=device)
    terms = ((x * x + 1) * x.abs())[None].cpu()
    expected = functional.conv_transpose1d(terms, w[None, None].cpu(), stride=stride, dilation=dilation)[0]
    assert torch.equal(run(source, backend, x, w, schedule=pinned(gather_y=True)).cpu(), expected)


@pytest.mark.parametrize("place", ["n // 3", "n % 3", "40 - n - k", "2 * n - 2 * k + 2", "(n - 4) // 3 + 5 - k"])
def test_a_gather_leaves_other_elements_alone(backend, device, place):
    source = f"kernel f(x: f32[20, 2], inout y: f32[45]) {{ forall n, k {{ y[{place}] += x[n, k] }} }}"
    x, y = whole_numbers(20, 2, device=device), torch.full((45,), -0.0, device=device)
    n, k = torch.meshgrid(torch.arange(20), torch.arange(2), indexing="ij")
    at = eval(place, {"n": n, "k": k}).flatten().to(device)
    expected = y.index_add(0, at, x.flatten())
    run(source, backend, x, y, schedule=pinned(gather_y=True))
    assert torch.equal(y, expected)
    assert y[at.bincount(minlength=45) == 0].signbit().all()


def test_adding_into_columns_takes_the_launches_of_a_sum(backend):
    head, sizes = "kernel f(x: f32[M, N]) -> (y: f32[N])", {"M": 8192, "N": 1024}
    bodies = ("forall m, n { y[n] += x[m, n] }", "y[n] = sum(x[m, n] for m)")
    plans = [planned(f"{head} {{ {body} }}", sizes, backend) for body in bodies]
    added, summed = ([(stage.schedule.grid, stage.schedule.tiles) for stage in plan.stages] for plan in plans)
    assert added == summed


@pytest.mark.parametrize("inverted", [False, True])
def test_rows_that_one_point_hits_and_rows_that_several_do(backend, device, inverted):
    source = "kernel f(x: bf16[T, D], ids: i64[T], V: i64) -> (y: bf16[V, D]) { y[ids[t], d] += x[t, d] }"
    x, ids = (whole_numbers(40, 24, device=device) * 40).bfloat16(), places(40, 70, device)
    schedule = pinned(copies_of_y="rows", gather_rows_of_y=inverted)
    expected = torch.zeros(70, 24, device=device).index_add(0, ids, x.float()).bfloat16()
    assert {0, 1, 2} <= set(ids.bincount().tolist())
    assert torch.equal(run(source, backend, x, ids, 70, schedule=schedule), expected)
    ids[7] = 70
    with pytest.raises(IndexError, match="`y`"):
        run(source, backend, x, ids, 70, schedule=schedule)
        synchronize()


def test_only_rows_that_several_points_hit_are_copied(backend):
    source = "kernel f(x: bf16[T, D], ids: i64[T], V: i64) -> (y: bf16[V, D]) { y[ids[t], d] += x[t, d] }"
    plan = planned(source, {"T": 4096, "D": 512, "V": 9000}, backend, schedule=pinned(copies_of_y="rows"))
    copying = [store for stage in plan.stages for store in stage.group.statements if store.tensor.name == "y_wide"]
    assert ["y_hits" in show(store.guard) for store in copying] == [True, True]


@pytest.mark.parametrize(("operator", "how"), [("+=", "sum"), ("max=", "amax")])
@pytest.mark.parametrize("choices", [{"gather_y": True}, {"gather_y": False, "copies_of_y": 32}], ids=str)
def test_points_that_crowd_into_few_rows(backend, device, operator, how, choices):
    source = f"kernel f(x: bf16[T, D], ids: i64[T], inout y: bf16[V, D]) {{ y[ids[t], d] {operator} x[t, d] }}"
    schedule = pinned(**choices)
    x, ids = (whole_numbers(90, 4, device=device) * 40).bfloat16(), places(90, 2, device)
    y = torch.tensor([[3.0], [500.0], [-0.0]], device=device).repeat(1, 4).bfloat16()
    expected = y.float().scatter_reduce(0, ids[:, None].expand(-1, 4), x.float(), how).bfloat16()
    run(source, backend, x, ids, y, schedule=schedule)
    assert torch.equal(y.view(torch.int16), expected.view(torch.int16))
    ids[7] = -1
    with pytest.raises(IndexError, match="`y`"):
        run(source, backend, x, ids, y, schedule=schedule)
        synchronize()


@pytest.mark.parametrize(("term", "size"), [("1", 100), ("x[t]", 1), ("x[t]", 300)])
def test_small_terms_do_not_vanish_beside_a_large_element(backend, device, term, size):
    source = f"kernel f(x: f32[T], ids: i32[T], inout y: f32[V]) {{ y[ids[t]] += {term} }}"
    x, y = torch.ones(100_000, device=device), torch.full((size,), 2.0**24, device=device)
    run(source, backend, x, torch.zeros_like(x, dtype=torch.int32), y)
    assert y.tolist() == [2**24 + 100_000] + [2**24] * (size - 1)


def test_points_with_one_place_are_summed_before_the_atomic(backend, device):
    source = "kernel f(x: f32[T, D], ids: i64[T]) -> (y: f32[100]) { forall t, d { y[ids[t]] += x[t, d] } }"
    plan = planned(source, {"T": 4096, "D": 512}, backend)
    assert [len(s.axes) for stage in plan.stages for s in stage.group.statements if s.accumulate] == [1]
    x, ids = whole_numbers(50, 9, device=device), places(50, 100, device)
    assert torch.equal(run(source, backend, x, ids), torch.zeros(100, device=device).index_add(0, ids, x.sum(1)))


def test_rows_stored_into_zeros_are_written_once(backend, device):
    source = """kernel f(x: f32[T, D], w: f32[T, K], place: i32[T, K], R: i64) -> (y: f32[R, D]) {
        forall t, k, d { if place[t, k] >= 0 { y[place[t, k], d] = x[t, d] * w[t, k] } }
    }"""
    assert "y starts as 0" not in described(source, {"T": 4096, "K": 8, "D": 1024, "R": 32768}, backend)
    x, w = whole_numbers(5, 6, device=device), whole_numbers(5, 3, device=device)
    place = (torch.arange(15, device=device) * 7 % 19 - 1).int()
    expected = torch.zeros(20, 6, device=device)
    expected[place[place >= 0]] = (x[:, None] * w[..., None]).flatten(0, 1)[place >= 0]
    assert torch.equal(
        run(source, backend, x, w, place.view(5, 3), 20, schedule=pinned(gather_rows_of_y=True)), expected
    )


def test_rows_that_nothing_uses_are_not_loaded(backend, device):
    source = """kernel f(a: f32[M, N], b: f32[M, N], first: bool[M]) -> (y: f32[M, N]) {
        y[m, n] = where(first[m], a[m, n], b[m, n] * 2) + b[m, n]
    }"""
    text = described(source, {"M": 64, "N": 64}, backend)
    assert re.findall(r"load (\w+)_ptr.* and first", text) == ["a"]
    a, b = whole_numbers(9, 8, device=device), whole_numbers(9, 8, device=device).flip(0)
    first = torch.arange(9, device=device) % 3 == 0
    assert torch.equal(run(source, backend, a, b, first), torch.where(first[:, None], a, b * 2) + b)


def test_offsets_that_floats_cannot_hold_do_not_hang_the_cost_model():
    paths = [[Path(offset, ())] for offset in (-8 / 3, -1 / 3, 2.0)]
    assert [stride.most for stride in strides_of(paths, [4], [100], {})] == [3]


def test_the_counts_of_a_radix_sort_keep_their_tables():
    text = "kernel k(x: f32[N]) -> (y: f32[N]) { y[r] = min(x[n] for n, rank=r) }"
    stages = planned(text, {"N": 1 << 24}, "tilelang").stages
    counting = [stage for stage in stages if any(store.accumulate for store in stage.group.statements)]
    assert counting and all(stage.private for stage in counting)
