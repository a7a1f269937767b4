"""`rank=` and `weight=`, by each way of selecting, against a stable sort."""

import re

import numpy as np
import pytest
import torch

import dslc
from semantics.common import INF, NAN, assert_same, torch_type

# The length, and the ranks of each row.
WAYS = {"network": ("7", "9"), "rounds": ("N", "3"), "sort": ("N", "N + 2")}


def tied(*shape, dtype=torch.float32):
    """Few distinct values, with the edges among them."""
    generator = torch.Generator().manual_seed(0)
    if dtype.is_floating_point:
        values = torch.tensor([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-40, -1.5, 1.5, 2, -3, 3.25], dtype=torch.float64)
    else:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        values = np.array([low, low + 1, high, high // 2, high // 2 + 1, 0, 1], dtype=str(dtype).split(".")[1])
        return torch.from_numpy(values[torch.randint(len(values), shape, generator=generator).numpy()])
    return values[torch.randint(len(values), shape, generator=generator)].to(dtype)


def places(row, how, ranks, kept=None):
    values = row.tolist()
    sign = -1 if how == "max" else 1
    points = [n for n in range(len(values)) if kept is None or kept[n]]
    order = sorted(points, key=lambda n: (0, 0) if values[n] != values[n] else (1, sign * values[n]))
    return [order[rank] if 0 <= rank < len(order) else -1 for rank in ranks]


def selection(way, how, dtype, wide, condition=""):
    length, count = WAYS[way]
    return f"""kernel k(x: {dtype}[M, {length}], keep: bool[M, {length}]) -> (
        at: i64[M, {count}], value: {wide}[M, {count}]
    ) {{
        at[m, r] = arg{how}(x[m, n] for n {condition}, rank=r - 1)
        value[m, r] = {how}(x[m, n] for n {condition}, rank=r - 1)
    }}"""


def assert_selects(kernel, way, how, dtype, wide, filtered):
    x = tied(6, 7 if way == "network" else 37, dtype=torch_type(dtype))
    keep = torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) < torch.linspace(0, 1, 6)[:, None]
    at, value = kernel(x, keep)
    ranks = range(-1, at.shape[1] - 1)
    expected = [places(row, how, ranks, kept if filtered else None) for row, kept in zip(x, keep, strict=True)]
    assert at.tolist() == expected
    wide = torch_type(wide)
    ends = (-INF, INF) if wide.is_floating_point else (torch.iinfo(wide).min, torch.iinfo(wide).max)
    values = [
        [row[n] if n >= 0 else ends[how == "min"] for n in ns] for row, ns in zip(x.tolist(), expected, strict=True)
    ]
    assert_same(value, torch.tensor(values, dtype=wide), signed_zeros=False)


TYPES = {"f32": "f32", "f64": "f64", "bf16": "f32", "f8e5m2": "f32", "bool": "i32", "u8": "i32", "i16": "i32"}
TYPES |= {"i32": "i32", "i64": "i64", "u16": "i32", "u32": "u32", "u64": "u64"}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("way", WAYS)
def test_every_type_orders_as_a_stable_sort(way, dtype):
    for how, condition in (("max", ""), ("min", "if keep[m, n]")):
        kernel = dslc.compile(selection(way, how, dtype, TYPES[dtype], condition), backend="reference")
        assert_selects(kernel, way, how, dtype, TYPES[dtype], bool(condition))


@pytest.mark.parametrize(("way", "dtype"), [("network", "f32"), ("rounds", "f32"), ("sort", "f8e5m2")])
def test_backends_select(build, way, dtype):
    assert_selects(build(selection(way, "max", dtype, "f32", "if keep[m, n]")), way, "max", dtype, "f32", True)


SORT = "kernel k[E](x: E[M, N], keep: bool[M, N]) -> (y: i64[M, N]) {{ y[m, r] = argmin(x[m, n] for n {}, rank=r) }}"


@pytest.mark.parametrize(
    ("form", "dtype", "length"),
    [
        ("network", torch.float32, 300),
        ("radix", torch.uint8, 700),
        ("radix of sorted tiles", torch.uint8, 1100),
        pytest.param("radix of sorted tiles", torch.float32, 5000, marks=pytest.mark.gpu),
        pytest.param("radix of long sorted tiles", torch.float32, 9000, marks=pytest.mark.gpu),
        pytest.param("radix", torch.int64, 40, marks=pytest.mark.gpu),  # its 17 passes are slow to emulate
    ],
    ids=str,
)
def test_each_form_of_a_sort(build, form, dtype, length):
    """The radix sorts take several tiles, and 64-bit keys leave no room for their points' numbers."""
    x, keep = tied(2, length, dtype=dtype), torch.rand(2, length, generator=torch.Generator().manual_seed(1)) < 0.8
    sort = build(SORT.format("if keep[m, n]"), schedule=f'[k]\nchoices.sort = "{form}"\n')
    assert sort(x, keep).tolist() == [
        places(row, "min", range(length), kept) for row, kept in zip(x, keep, strict=True)
    ]


@pytest.mark.parametrize(
    ("form", "dtype", "length"),
    [
        ("radix", torch.bfloat16, 300),
        pytest.param("radix of long sorted tiles", torch.float32, 9000, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_a_radix_sort_brings_the_values_along(build, form, dtype, length):
    text = """kernel k[E](x: E[M, N]) -> (values: E[M, N], at: i64[M, N]) {
        values[m, r] = max(x[m, n] for n, rank=r)
        at[m, r] = argmax(x[m, n] for n, rank=r)
    }"""
    x, schedule = tied(2, length, dtype=dtype), f'[k]\nchoices.sort = "{form}"\n'
    values, at = build(text, schedule=schedule)(x)
    assert at.tolist() == [places(row, "max", range(length)) for row in x]
    assert_same(values, x.gather(1, at.cpu()))
    plan = dslc.compile(text, schedule=schedule).emit("plan", defines={"E": "bf16", "M": 2, "N": 100_000})
    assert " x" not in re.findall(r"^  reads .*", plan, re.MULTILINE)[-1]


def test_the_first_ranks_of_a_long_row_are_selected_before_they_are_sorted(build, backend):
    text = SORT.format("if keep[m, n]").replace("[E]", "[E = bf16]").replace("y: i64[M, N]", "y: i64[M, 20]")
    schedule = dslc.compile(text, backend=backend).emit("schedule", defines={"M": 256, "N": 100_000})
    assert '"select before sorting" = true' in schedule
    x = torch.cat([tied(2, 300), torch.randn(2, 300, generator=torch.Generator().manual_seed(0))]).bfloat16()
    keep = torch.rand(x.shape, generator=torch.Generator().manual_seed(1)) < torch.tensor([[1], [0.3], [1], [0.03]])
    select = build(text, schedule='[k.choices]\n"select before sorting" = true\nthreshold = 8\n')
    assert select(x, keep).tolist() == [places(row, "min", range(20), kept) for row, kept in zip(x, keep, strict=True)]


def test_a_short_sort_is_one_launch_even_if_it_is_read_at_other_places():
    text = "kernel k(x: u8[N], at: i64[N]) -> (y: i64[N]) { y[i] = argmin(x[n] for n, rank=at[i]) }"
    assert dslc.compile(text, backend="tilelang").emit("plan", defines={"N": 256}).count("\nlaunch ") == 1


THRESHOLD = "kernel k[E](x: E[M, N], r: i32[M]) -> (y: E[M]) { y[m] = max(x[m, n] for n, rank=r[m]) }"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32], ids=str)
def test_a_threshold_for_each_row(dtype):
    x, ranks = tied(1, 50, dtype=dtype).expand(50, 50), torch.arange(50, dtype=torch.int32)
    actual = dslc.compile(THRESHOLD, backend="reference")(x, ranks)
    assert_same(actual, x[0].sort(descending=True).values, signed_zeros=False)


@pytest.mark.parametrize(
    ("form", "dtype"),
    [('"bisect"', torch.bfloat16), (8, torch.bfloat16), (11, torch.float32), (5, torch.uint8), (11, torch.int64)],
    ids=str,
)
def test_backends_find_a_threshold(build, form, dtype):
    text = THRESHOLD.replace("for n,", "for n if n % 5 > 0,")
    spread = (torch.randn(6, 100, generator=torch.Generator().manual_seed(0)) * 50).to(dtype)
    x, ranks = torch.cat([spread, tied(6, 25, dtype=dtype)], 1), torch.tensor([0, 9, 30, 55, 80, 99], dtype=torch.int32)
    expected = x[:, torch.arange(125) % 5 > 0].sort(descending=True).values[range(6), ranks]
    assert_same(build(text, schedule=f"[k]\nchoices.threshold = {form}\n")(x, ranks), expected, signed_zeros=False)


def test_a_long_row_takes_a_radix_select_and_ranks_beyond_it_give_nothing(build, backend):
    text = THRESHOLD.replace("[E]", "[E = bf16]")
    plan = dslc.compile(text, backend=backend).emit("plan", defines={"M": 256, "N": 150_000})
    assert plan.count("in a table of its own") == 2
    select = build(text, schedule="[k]\nchoices.threshold = 8\n")
    assert select(torch.ones(3, 9).bfloat16(), torch.tensor([-1, 8, 9]).int()).tolist() == [-INF, 1, -INF]


def test_every_pass_of_a_radix_select_sees_one_sum(backend):
    text = "kernel k(x: f32[N], at: i64[P]) -> (y: f32[]) { y = max(x[n] / sum(x[at[p]] for p) for n, rank=20) }"
    pinned = '[k.choices]\nthreshold = 8\n"chunks of dimension 0 of at" = 1024\n'
    assert dslc.compile(text, backend=backend, schedule=pinned).emit("schedule").count('_sum_part"') == 1


def test_weights():
    text = """kernel k(x: f32[M, N], w: f32[M, N], r: f32[M]) -> (y: f32[M], at: i64[M]) {
        y[m] = max(x[m, n] for n, rank=r[m], weight=w[m, n])
        at[m] = argmax(x[m, n] for n, rank=r[m], weight=w[m, n])
    }"""
    torch.manual_seed(0)
    x, w, ranks = torch.randint(9, (40, 20)).float(), torch.randint(4, (40, 20)) / 4, torch.arange(40) / 4
    ordered, order = x.sort(descending=True, stable=True)
    first = (w.gather(1, order).cumsum(1) <= ranks[:, None]).sum(1, keepdim=True)
    assert 0 < (first == 20).sum() < 40
    y, at = dslc.compile(text, backend="reference")(x, w, ranks)
    assert torch.equal(y, torch.nn.functional.pad(ordered, (0, 1), value=-INF).gather(1, first)[:, 0])
    assert torch.equal(at, torch.nn.functional.pad(order, (0, 1), value=-1).gather(1, first)[:, 0])


@pytest.mark.parametrize("length", ["9", "N"])
def test_selections_nest(length):
    text = f"""fn median(x, m) = min(x[m, j] for j in 0..9, rank=4)
    kernel k(x: f32[M, {length}], r: i64) -> (y: f32[M]) {{
        y[m] = min(abs(x[m, n] - min(x[m, j] for j, rank=r)) for n, rank=r) + median(x, m)
    }}"""
    x = torch.randn(4, 9)
    middle = x.median(1).values
    assert torch.equal(dslc.compile(text)(x, 4), (x - middle[:, None]).abs().median(1).values + middle)


@pytest.mark.parametrize(("length", "rank"), [("7", "k"), ("N", "k"), ("N", "k * N // N"), ("N", "N // 2")])
def test_the_gradient_goes_to_the_chosen_point(length, rank):
    text = f"kernel k(x: f32[M, {length}]) -> (y: f32[M, 3]) {{ y[m, k] = max(x[m, n] for n, rank={rank}) }}"
    x, seed = torch.randint(4, (5, 7)).float().requires_grad_(), torch.randint(9, (5, 3)).float()
    expected = x.sort(descending=True, stable=True).values[:, [3, 3, 3] if rank == "N // 2" else [0, 1, 2]]
    assert torch.equal(*(torch.autograd.grad(y, x, seed)[0] for y in (dslc.compile(text)(x), expected)))


@pytest.mark.parametrize(("length", "rank"), [("7", "k"), ("N", "k"), ("N", "k * N // N")])
def test_a_scan_among_the_points_keeps_its_own_column(length, rank):
    body = f"y[m, k] = max(cumsum(x[m, n], along=m) for n, rank={rank})"
    kernel = dslc.compile(f"kernel k(x: f32[M, {length}]) -> (y: f32[M, 3]) {{ {body} }}")
    x = torch.randn(9, 7, generator=torch.Generator().manual_seed(0)).requires_grad_()
    results = kernel(x), x.cumsum(0).topk(3).values
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in results))


def test_no_points_and_no_rows(build):
    sort = build("kernel k(x: u8[M, N]) -> (y: i64[M, N + 1]) { y[m, r] = argmin(x[m, n] for n, rank=r) }")
    assert sort(torch.zeros(2, 0, dtype=torch.uint8)).tolist() == [[-1], [-1]]
    assert sort(torch.zeros(0, 3, dtype=torch.uint8)).shape == (0, 4)


def test_a_bad_subscript_among_the_points_is_reported():
    text = "kernel k(x: f32[N], at: i64[P]) -> (y: f32[P]) { y[r] = min(x[at[p]] for p, rank=r) }"
    with pytest.raises(IndexError, match="x"):
        dslc.compile(text)(torch.zeros(3), torch.tensor([0, 3]))


def test_the_median_of_a_ragged_range():
    text = """kernel k(x: i8[N], ends: i64[M]) -> (y: i8[M]) {
        y[m] = min(x[n] for n in 1..ends[m], rank=(ends[m] - 2) // 2)
    }"""
    x, ends = torch.tensor([-9, 3, 1, 2, -5, -7, -6], dtype=torch.int8), [2, 4, 7]
    assert dslc.compile(text)(x, torch.tensor(ends)).tolist() == [x[1:end].median() for end in ends]


def test_ragged_ranges_take_small_ranks_and_refuse_a_sort():
    text = "kernel k(x: f32[N], ends: i64[M]) -> (y: i64[M]) {{ y[m] = argmin(x[n] for n in 1..ends[m], rank={}) }}"
    assert dslc.compile(text.format(1))(torch.tensor([0.0, 3, 1, 2]), torch.tensor([0, 2, 3, 4])).tolist() == [
        -1,
        -1,
        1,
        3,
    ]
    with pytest.raises(dslc.CompileError, match="needs ranges that depend on no index"):
        dslc.compile(text.format("N // 2"))
