"""`reproducible=True`, against the order of docs/numerics.md written out in NumPy."""

import math
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from shipped import EXAMPLES

import dslc
from dslc.conform import survey
from dslc.conform.steadiness import try_steadiness
from dslc.conform.trial import Subject
from dslc.plan import planner
from dslc.program.ordering import with_order
from semantics.common import assert_same

ROWS = "kernel k(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] for n) }"
COLUMNS = "kernel k(x: f32[N, M]) -> (y: f32[M]) { forall n, m { y[m] += x[n, m] } }"
RUNNING = "kernel k(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = cumsum(x[m, n], along=n{}) }}"
SCATTER = "kernel k[E](x: E[T], at: i64[T], inout y: E[V]) { y[at[t]] += x[t] }"


def rough(*shape, seed=0, dtype=torch.float32):
    """Terms of very different sizes, whose sum shows the order."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(shape, generator=generator, dtype=dtype) * 3).sinh()


def tree(points, join=np.add):
    """None stands for no point."""
    if len(points) < 2:
        return points[0] if points else None
    half = 1 << (len(points) - 1).bit_length() - 1
    return joined(tree(points[:half], join), tree(points[half:], join), join)


def joined(a, b, join=np.add):
    return b if a is None else a if b is None else join(a, b)


def total(points, largest=1 << 40, join=np.add):
    result = None
    for start in range(0, len(points), largest):
        result = joined(result, tree(points[start : start + largest], join), join)
    return result


def running(points, largest=None, join=np.add, reverse=False):
    largest = largest or 1 << len(points).bit_length()
    padded = [*points, *[None] * (-len(points) % largest)][:: -1 if reverse else 1]
    results = []
    for at, point in enumerate(padded):
        before, start, size = None, 0, largest
        while start < at and point is not None:
            if start + size <= at:
                before, start = joined(before, tree(padded[start : start + size], join), join), start + size
            else:
                size //= 2
        results.append(joined(before, point, join))
    return results[:: -1 if reverse else 1][: len(points)]


def tensor_of(values):
    return torch.from_numpy(np.array(values))


def tiles(index, registers=1, threads=1, vector=1, chunks='"no"'):
    choice = f'[k.choices]\n"chunks of dimension 1 of x" = {chunks}\n'
    shape = f"{{ registers = {registers}, threads = {threads}, vector = {vector} }}"
    return choice + (f"[[k.launch]]\ntiles.{index} = {shape}\n" if index else "")


PLANS = {
    "one tile": tiles("n", 2, 64, 4),
    "a loop": tiles("n", 2, 8, 2),
    "chunks": tiles(None, chunks=32),
}
CHAIN = '[k.choices]\nchain = true\n"chained chunks of dimension 1 of x" = 8\n'


@pytest.mark.parametrize("plan", PLANS)
def test_any_plan_sums_a_row_in_pairs(build, plan):
    x, schedule = rough(3, 300), PLANS[plan]
    expected = tensor_of(tree(list(x.T.numpy())))
    assert_same(build(ROWS, reproducible=True, schedule=schedule)(x), expected, plan)
    assert not torch.equal(expected, tensor_of(total(list(x.T.numpy()), largest=1)))


@pytest.mark.parametrize(
    ("plan", "reverse"), [("one tile", True), ("a loop", False), ("a loop", True), ("chunks", False)]
)
def test_any_plan_scans_by_the_largest_runs(build, plan, reverse):
    x = rough(2, 300)
    kernel = build(RUNNING.format(", reverse=true" * reverse), reproducible=True, schedule=PLANS[plan])
    assert_same(kernel(x), tensor_of(running(list(x.T.numpy()), reverse=reverse)).T, plan)


@pytest.mark.parametrize("plan", PLANS)
def test_any_plan_gives_a_recurrence_the_references_zeros_and_infinities(build, plan):
    """The reference joins single points as it does runs, whereas plans take a cheaper step for them."""
    text = "kernel k(x: f32[M, N], a: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = linrec(a[m, n], x[m, n], along=n) }"
    x, a = rough(4, 300), rough(4, 300, seed=1).tanh()
    x[0], x[1, :200], a[1], a[2, 77], x[3, 90] = x[0] * 0, 0, a[1] * 1e20, math.inf, -math.inf
    expected = dslc.compile(text, backend="reference", reproducible=True)(x, a)
    assert_same(build(text, reproducible=True, schedule=PLANS[plan])(x, a), expected, plan)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_chain_scans_by_the_largest_runs(build, reverse):
    x = rough(2, 300)
    kernel = build(RUNNING.format(", reverse=true" * reverse), reproducible=True, schedule=CHAIN)
    assert_same(kernel(x), tensor_of(running(list(x.T.numpy()), reverse=reverse)).T, "y")


@pytest.mark.parametrize(("columns", "threads"), [(1, 128), (8, 32)])
def test_warps_keep_a_combiners_sides_and_mask_whole_vectors(build, columns, threads):
    text = """fn then((p, q), (r, s)) = (p * r, q * r + s)
    kernel k(a: f32[C, N], b: f32[C, N]) -> (y: f32[C]) {
        forall c {
            p, q = reduce(then, (a[c, n], b[c, n]) for n, identity=(1, 0))
            y[c] = q
        }
    }"""
    schedule = f"[[k.launch]]\ntiles.c = {{ threads = {columns} }}\ntiles.n = {{ threads = {threads}, vector = 4 }}\n"
    schedule = '[k.choices]\n"chunks of dimension 1 of a" = "no"\n' + schedule
    a, b = 1 + rough(3, 1100, seed=1).cos() / 16, rough(3, 1100)
    expected = tree(list(zip(a.T.numpy(), b.T.numpy(), strict=True)), lambda s, t: (s[0] * t[0], s[1] * t[0] + t[1]))
    assert_same(build(text, reproducible=True, schedule=schedule)(a, b), tensor_of(expected[1]), "y")


def test_padding_leaves_a_logsumexp_as_it_is(build):
    text = "kernel k(x: f32[M, N]) -> (y: f32[M]) { y[m] = logsumexp(x[m, n] for n if x[m, n] != 1) }"
    inf = math.inf
    x = torch.tensor([[1, 1, 1], [1, -inf, 1], [inf, 1, inf], [1, 2.5, -inf], [math.nan, 1, 0], [1, 1, -3e38]])
    assert_same(build(text, reproducible=True)(x), x.masked_fill(x == 1, -inf).logsumexp(1), "y")


def test_a_column_and_a_lone_strided_row_have_the_bits_of_a_row_in_a_batch(build):
    x, rows = rough(70, 130), build(ROWS, reproducible=True)
    expected = tensor_of(tree(list(x.T.numpy())))
    assert_same(build(COLUMNS, reproducible=True)(x.T.contiguous()), expected, "columns")
    assert_same(rows(x.T.contiguous().T[5:6]), expected[5:6], "alone")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("file", "name", "shapes"),
    [
        ("rows", "rmsnorm", [(4096, 5120), (5120,)]),
        ("rows", "softmax", [(4096, 40_000)]),
        ("scans", "cumsum_rows", [(4096, 9000)]),
        ("scans", "recurrence", [(4096, 300, 40)] * 2),
    ],
)
def test_a_row_has_its_bits_in_any_batch_on_any_backend_in_every_run(file, name, shapes):
    arguments, first = [torch.randn(shape, device="cuda") / 2 for shape in shapes], None
    for backend in ("triton", "tilelang"):
        kernel = dslc.load(EXAMPLES[file], name=name, backend=backend, reproducible=True)
        for batch in (4096, 1, 7, 100):
            for _ in range(20):
                result = kernel(*(each[:batch] if each.dim() > 1 else each for each in arguments))
                first = result if first is None else first
                assert torch.equal(result, first[:batch]), (backend, batch)


def test_a_ragged_range_takes_trees_of_128_points_in_turn(build):
    text = """kernel k(x: f32[T], ends: i64[B + 1]) -> (sums: f32[B], ahead: f32[T], both: f32[T]) {
        sums[b in 0..B] = sum(x[t] for t in ends[b]..ends[b + 1])
        forall b in 0..B, t in ends[b]..ends[b + 1] {
            ahead[t] = cumsum(x[t], along=t)
            both[t] = cumsum(x[t], along=t) - cumsum(x[t], along=t, reverse=true)
        }
    }"""
    x, ends = rough(420), [0, 3, 3, 420]
    rows = [list(x[start:stop].numpy()) for start, stop in pairwise(ends)]
    sums, ahead, both = build(text, reproducible=True)(x, torch.tensor(ends))
    forward, back = (tensor_of([v for row in rows for v in running(row, 128, reverse=r)]) for r in (False, True))
    assert_same(sums, tensor_of([total(row, 128) if row else np.float32(0) for row in rows]), "sums")
    assert_same(ahead, forward, "ahead")
    assert_same(both, forward - back, "both")


def test_a_users_combiner_keeps_its_sides_and_never_meets_padding(build):
    text = """fn then((p, q), (r, s)) = (p * r, q * r + s)
    kernel k(a: f32[N], b: f32[N]) -> (y: f32[]) {
        p, q = reduce(then, (a[n], b[n]) for n if n % 3 != 0, identity=(1, 0))
        y[] = q
    }"""
    a, b = rough(100, seed=1).cos(), rough(100)
    points = [None if n % 3 == 0 else pair for n, pair in enumerate(zip(a.numpy(), b.numpy(), strict=True))]
    expected = tree(points, lambda s, t: (s[0] * t[0], s[1] * t[0] + t[1]))[1]
    assert_same(build(text, reproducible=True)(a, b), tensor_of(expected), "y")


def test_several_indices_are_summed_from_the_last():
    x = rough(5, 9, 7)
    kernel = dslc.compile(
        "kernel k(x: f32[A, B, C]) -> (y: f32[]) { y[] = sum(x[a, b, c] for a, b, c) }", reproducible=True
    )
    assert_same(kernel(x), tensor_of(tree([tree([tree(list(c)) for c in b]) for b in x.numpy()])), "y")


def test_the_two_zeros_are_ordered(build):
    text = """kernel k(x: f64[M, N]) -> (high: f64[M], low: f64[M], sums: f64[M]) {
        high[m] = max(x[m, n] for n)
        low[m] = min(x[m, 0], x[m, 1])
        sums[m] = sum(x[m, n] for n)
    }"""
    x = torch.tensor([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0]], dtype=torch.float64)
    signs = [each.signbit().int().tolist() for each in build(text, reproducible=True)(x)]
    assert signs == [[0, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]


def test_the_two_zeros_are_ordered_in_accumulating_stores(build):
    text = """kernel k(x: f64[M, N]) -> (low: f64[M], high: f64[M], near: f64[M, N + 1]) {
        low[m] = 0.0; high[m] = -0.0; near[m, j] = 1
        forall m, n { low[m] min= x[m, n]; high[m] max= x[m, n] }
        forall m, n, k in 0..2 { near[m, n + k] min= x[m, n] }
    }"""
    x = torch.tensor([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0]], dtype=torch.float64)
    low, high, near = (each.signbit().int().tolist() for each in build(text, reproducible=True)(x))
    assert (low, high, [row[1] for row in near]) == ([1, 1, 1, 0], [0, 0, 1, 0], [1, 1, 1, 0])


def in_fixed_point(terms, bits):
    unit = Fraction(2) ** (max(math.frexp(term)[1] for term in terms) - bits)
    return float(
        sum(int(math.copysign(1, t)) * math.floor(abs(Fraction(t)) / unit + Fraction(1, 2)) for t in terms) * unit
    )


@pytest.mark.parametrize(("dtype", "bits", "hit"), [(torch.float32, 31, "true"), (torch.float64, 62, "false")])
def test_colliding_terms_add_up_alike_in_any_order(build, dtype, bits, hit):
    x, at, start = rough(200, dtype=dtype), torch.arange(200) % 7, rough(9, seed=1, dtype=dtype)
    start[8] = -0.0
    expected = start.clone()
    expected[:7] += torch.tensor([in_fixed_point(x[at == v].tolist(), bits) for v in range(7)], dtype=dtype)
    kernel = build(SCATTER, reproducible=True, schedule=f'[k.choices]\n"add y in the rows that are hit" = {hit}\n')
    for order in (torch.arange(200), torch.arange(200).flip(0)):
        assert_same(updated(kernel, x[order], at[order], start), expected, "y")


def test_a_row_that_one_point_hits_has_the_bits_of_the_fixed_point(build):
    text = "kernel k(x: f32[T, D], at: i64[T], inout y: f32[V, D]) { y[at[t], d] += x[t, d] }"
    x, at, start = rough(9, 5), torch.tensor([3, 0, 3, 7, 3, 11, 0, 5, 1]), rough(12, 5, seed=1)
    x[3, :3], start[7, 0] = torch.tensor([-0.0, math.inf, 2.0**-149]), -0.0
    expected = start.clone()
    for row in at.unique().tolist():
        terms = x[at == row].T.tolist()
        expected[row] += torch.tensor([in_fixed_point(own, 31) if own[1:] else own[0] + 0.0 for own in terms])
    kernel = build(text, reproducible=True, schedule='[k.choices]\n"add y in the rows that are hit" = true\n')
    assert_same(updated(kernel, x, at, start), expected, "y")
    with pytest.raises(IndexError):
        updated(kernel, x, at + 1, start)


def updated(kernel, x, at, start):
    y = start.to("cuda" if torch.cuda.is_available() else "cpu", copy=True)
    kernel(x, at, y)
    return y.cpu()


def test_colliding_terms_may_be_tiny_huge_or_not_finite(build):
    inf, nan, tiny = math.inf, math.nan, 2.0**-149
    groups = [[inf, -1], [-inf, 1], [inf, -inf], [nan, 1], [tiny, tiny], [3e38, 3e38], [3e38, -3e38], [-inf, -inf]]
    x, at = torch.tensor(groups).flatten(), torch.arange(16) // 2
    assert_same(updated(build(SCATTER, reproducible=True), x, at, torch.zeros(8)), torch.tensor(groups).sum(1), "y")


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_the_last_of_colliding_stores_wins(build):
    text = "kernel k(x: f32[T, D], at: i64[T], inout y: f32[V, D]) { y[at[t], d] = x[t, d] }"
    x, at, expected = rough(50, 3), torch.arange(50) * 7 % 5, np.ones((6, 3), np.float32)
    for row, place in zip(x.numpy(), at.tolist(), strict=True):
        expected[place] = row
    kernel = build(text, reproducible=True)
    assert_same(updated(kernel, x, at, torch.ones(6, 3)), tensor_of(expected), "y")
    with pytest.raises(IndexError, match="`y`"):
        updated(kernel, x, at + 2, torch.ones(6, 3))


def test_pytorchs_deterministic_mode_reaches_a_kernel_that_has_run(build, request):
    x, at, kernel = rough(300), torch.arange(300) % 100 // 30, build(SCATTER)
    updated(kernel, x, at, torch.zeros(100))
    request.getfixturevalue("deterministic")
    expected = torch.tensor([in_fixed_point(x[at == v].tolist(), 31) for v in range(4)])
    assert_same(updated(kernel, x, at, torch.zeros(100))[:4], expected, "y")


@pytest.mark.parametrize("text", [ROWS, COLUMNS])
def test_deterministic_mode_compiles_nothing_new_without_collisions(text):
    program = dslc.compile(text).definition.program({})
    assert with_order(program, "repeatable") is program


def test_gradients_follow_the_order(build):
    text = "kernel k(x: f32[M, N], w: f32[N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * w[n] }"
    x, w, seed = rough(90, 4), torch.ones(4, requires_grad=True), rough(90, 4, seed=1)
    y = build(text, reproducible=True)(x, w)
    y.backward(seed.to(y.device))
    assert_same(w.grad, tensor_of(tree(list((x * seed).numpy()))), "dw")


def test_what_cannot_keep_the_order_is_refused():
    with pytest.raises(dslc.ArgumentError, match="fast math"):
        dslc.compile(ROWS, reproducible=True, fast_math=True)
    with pytest.raises(dslc.ArgumentError, match="24 is not legal"):
        dslc.compile(ROWS, reproducible=True, schedule=tiles(None, chunks=24)).emit("plan")


def test_conformance_sees_another_order(tmp_path, monkeypatch):
    (path := tmp_path / "k.k").write_text(ROWS)
    options = {
        "backends": ["triton"],
        "cases": 1,
        "reproducible": True,
        "gradients": False,
        "compile_for_sm_100": False,
    }
    assert survey(path, **options).passed
    monkeypatch.setattr(planner, "without_runaways", lambda _: dslc.compile(ROWS).definition.program({}))
    assert "its bits are not those of reference" in str(survey(path, **options))


def test_conformance_sees_bits_that_depend_on_the_batch(monkeypatch, device):
    def verdict():
        subject = Subject("triton")
        return try_steadiness(dslc.compile(ROWS).definition, 0, {}, [subject], device)[subject]

    def plan(program, arguments, target):
        """A lone row's last bits are off. Another order of one sum would often give the same."""
        is_alone, off = arguments.sizes[0].hint <= 16, ROWS.replace("for n)", "for n) * 1.0000002")
        return planner.plan(dslc.compile(off).definition.program({}) if is_alone else program, arguments, target)

    assert verdict().status == "pass"
    monkeypatch.setattr("dslc.runtime.variants.plan", plan)
    monkeypatch.setattr("dslc.runtime.choosing.recall", lambda *_: None)
    monkeypatch.setattr("dslc.runtime.choosing.keep", lambda *_: None)
    assert "M=1 " in verdict().message
