"""Zeros before large factors, ranges that data make huge, and scatters into large narrow tables."""

import math

import pytest
import torch
from plan.planning import planned

import dslc
from dslc.plan.explain import temporaries
from dslc.program.build import evaluate


@pytest.fixture(params=["reference", "triton", "tilelang"])
def backend(request):
    return request.param


def stepped(a, b):
    state = torch.zeros_like(b[0])
    return torch.stack([state := factor * state + term for factor, term in zip(a, b, strict=True)])


@pytest.mark.parametrize("shape", [(1024, 1), (1024, 40), (70_000, 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_padding_before_a_growing_recurrence(build, shape, reverse):
    kernel = build(f"""kernel f(a: f32[T, C], b: f32[T, C]) -> (h: f32[T, C]) {{
        h[t, c] = linrec(a[t, c], b[t, c], along=t, reverse={str(reverse).lower()})
    }}""")
    a, b = torch.full(shape, 1.5), torch.zeros(shape)
    b[3], a[5], b[-5:] = 1, 0, 1  # a closed gate clears the state, which then stays 0 for long
    order = (lambda x: x.flip(0)) if reverse else (lambda x: x)
    torch.testing.assert_close(order(kernel(order(a), order(b)).cpu()), stepped(a, b))


@pytest.mark.parametrize("factor", [math.inf, math.nan])
def test_a_factor_that_is_not_finite_still_spoils_a_zero(build, factor):
    kernel = build("""kernel f(a: f32[T]) -> (h: f32[T], p: f32[T], whole: f32[]) {
        h[t] = linrec(a[t], 0, along=t); p[t] = cumprod(a[t], along=t); whole = prod(a[t] for t)
    }""")
    a = torch.full((600,), 100.0)
    a[0], a[300] = 0, factor
    h, p, whole = kernel(a)
    expected = stepped(a, torch.zeros(600))
    for got, wanted in [(h, expected), (p, expected), (whole, expected[-1])]:
        torch.testing.assert_close(got.cpu(), wanted, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_product_with_a_zero_is_zero(build, dtype):
    kernel = build("""kernel f[E](x: E[N]) -> (p: E[N], before: E[N], whole: E[]) {
        p[i] = cumprod(x[i], along=i); before[i] = cumprod(x[i], along=i, exclusive=true); whole = prod(x[i] for i)
    }""")
    x = torch.full((1024,), 100.0, dtype=dtype)
    x[2] = 0
    p, before, whole = kernel(x)
    assert p.tolist() == x.cumprod(0).tolist() and before.tolist() == [1, *p.tolist()[:-1]] and whole == 0


@pytest.mark.parametrize(
    "body", ["y[at[i]] += 1; y[i] = 2", "y[at[i]] = 1; y[i] = 2", "t: f32[N] = 0; t[at[i]] += 1; y[i] = 2"]
)
def test_a_scatter_that_nothing_sees_still_faults(build, body):
    kernel = build(f"kernel f(at: i64[N]) -> (y: bf16[N]) {{ {body} }}")
    assert kernel(torch.tensor([0, 0, 2])).tolist() == [2, 2, 2]
    with pytest.raises(IndexError):
        kernel(torch.tensor([0, 3, 2]))


@pytest.mark.parametrize(
    "body",
    [
        "y[b in 0..B] = sum(x[k] for k in ends[b]..ends[b + 1])",
        "forall b in 0..B { if b >= 0 * N { y[b] = max(x[k // 4] for k in ends[b]..ends[b + 1]) } }",
        "forall b in 0..B, k in 0..ends[b + 1] - ends[b] { y[b] += x[ends[b] + k] }",
    ],
)
def test_a_corrupt_offset_faults_at_once(build, body):
    kernel = build(f"kernel f(x: f32[N], ends: i64[B + 1]) -> (y: f32[B]) {{ {body} }}")
    assert kernel(torch.ones(5), torch.tensor([0, 1, 2])).tolist() == [1, 1]
    for ends in ([0, 2, 2**40], [-(2**50), 2, 5], [2**63 - 3, 2**63 - 1, 2**63 - 1]):
        with pytest.raises(IndexError, match="`x`"):
            kernel(torch.ones(5), torch.tensor(ends))


def test_ranges_at_the_ends_of_i64(build):
    kernel = build("""kernel f(a: i64[B], b: i64[B], lo: i64, hi: i64) -> (count: i64[B], last: i64[B], span: i64[]) {
        count[q] = sum(1 for k in a[q]..b[q])
        last[q] = max(k for k in a[q]..b[q])
        span = sum(1 for k in lo..hi)
    }""")
    top, bottom = 2**63 - 1, -(2**63)
    ranges = [range(top - 3, top), range(2), range(bottom, bottom + 70), range(top, bottom + 2), range(1, bottom)]
    a, b = torch.tensor([[each.start, each.stop] for each in ranges]).T
    for own in ranges:
        count, last, span = kernel(a, b, own.start, own.stop)
        assert count.tolist() == [len(each) for each in ranges] and span == len(own)
        assert last.tolist() == [max(each, default=bottom) for each in ranges]


ROWS = "kernel f(inout g: bf16[V, D], ids: i64[T], dy: bf16[T, D]) { g[ids[t], d] += dy[t, d] }"
BAGS = """kernel f(inout g: bf16[V, D], ids: i64[T], dy: bf16[T, D], ends: i64[3]) {
    forall b in 0..2, t in ends[b]..ends[b + 1], d { g[ids[t], d] += dy[t, d] }
}"""


@pytest.mark.parametrize("source", [ROWS, BAGS])
def test_a_narrow_scatter_needs_memory_only_for_the_rows_that_it_hits(source):
    sizes = {"V": 128256, "D": 4096, "T": 64}
    kept = temporaries(planned(source, sizes))
    assert sum(math.prod(evaluate(size, sizes) for size in t.shape) * t.dtype.size for t in kept) < 2**22


@pytest.mark.parametrize("source", [ROWS, BAGS])
def test_a_narrow_scatter_rounds_once(backend, device, source):
    kernel, ends = dslc.compile(source, backend=backend), [torch.tensor([0, 9, 40], device=device)] * (source == BAGS)
    g = torch.full((5000, 24), 256.0, dtype=torch.bfloat16, device=device)
    ids, dy = torch.arange(40, device=device) % 7 * 700, torch.ones(40, 24, dtype=torch.bfloat16, device=device)
    expected = g.float().index_add(0, ids, dy.float()).bfloat16()
    kernel(g, ids, dy, *ends)
    assert torch.equal(g, expected)
    ids[3] = 5000
    with pytest.raises(IndexError, match="`g`"):
        kernel(g, ids, dy, *ends)
        dslc.synchronize()


def test_a_narrow_scatter_may_have_more_points_than_its_table_has_rows(backend, device):
    source = "kernel f(ids: i64[T], V: i64) -> (count: bf16[V]) { count[ids[t]] += 1 }"
    kernel, ids = dslc.compile(source, backend=backend), torch.arange(40, device=device) % 3
    assert torch.equal(kernel(ids, 3), ids.bincount().bfloat16())
    dslc.synchronize()
    with pytest.raises(IndexError, match="`count`"):
        kernel(ids, 2)
        dslc.synchronize()
