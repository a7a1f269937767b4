"""Small inputs on which other kernel compilers and libraries have gone wrong."""

import pytest
import torch
import torch.nn.functional as F
from shipped import EXAMPLES

import dslc
from semantics.common import INF, NAN, assert_same

ROW_SUMS = "kernel k(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] for n) }"
DOUBLE = "kernel k(inout x: f32[N]) { x[i] = 2 * x[i] }"


def test_floor_division(expect):
    a, b = torch.tensor([-7, 7, -7]), torch.tensor([2, -2, -2])
    expect({"a // b": torch.tensor([-4, -4, 3]), "a % b": torch.tensor([1, -1, -1])}, a, b)


def test_negative_index_arithmetic(expect):
    i = torch.arange(1024)
    expect({text: eval(text, {"i": i}) for text in ("(i - 2) % 2", "(i - 5) // 4", "(3 - i) % 8", "(i - 9) // -4")}, i)


@pytest.mark.gpu
def test_offsets_past_2_to_the_31(backend):
    x = torch.zeros(2**23 + 16, 256, dtype=torch.bfloat16, device="cuda")
    x[-1] = 1
    y = dslc.load(EXAMPLES["rows"], name="rmsnorm", backend=backend)(x, x[-1].clone())
    assert y[-1].eq(1).all()
    assert not y[-1000:-1].any()


def test_strides_that_reach_past_2_to_the_31(build, device):
    """Only the pages that are touched take memory on a CPU."""
    rows = torch.empty(2**31 + 64, dtype=torch.uint8, device=device).as_strided((3, 32), (2**30, 1))
    rows.copy_(torch.arange(96).view(3, 32))
    build("kernel k(inout x: u8[M, N]) { x[m, n] = x[m, n] + m }")(rows)
    assert_same(rows.long(), torch.arange(96).view(3, 32) + torch.arange(3)[:, None])


@pytest.mark.gpu
def test_more_blocks_than_a_grids_second_dimension_holds(backend):
    x = torch.randn(65536 + 1, 32, 128, device="cuda").bfloat16()
    cache = torch.tensor([[1] * 64 + [0] * 64], dtype=torch.bfloat16, device="cuda")
    pos = torch.zeros(len(x), dtype=torch.int64, device="cuda")
    assert torch.equal(dslc.load(EXAMPLES["rope"], backend=backend)(x, pos, cache), x)


def test_size_1_is_not_compiled_in(build):
    kernel = build("kernel k(x: f32[N]) -> (y: f32[]) { y = sum(x[i] for i) }")
    assert [kernel(torch.ones(n)).item() for n in (16, 1, 17, 1, 2)] == [16, 1, 17, 1, 2]


def test_size_0(build):
    kernel = build(ROW_SUMS)
    assert kernel(torch.empty(0, 128)).shape == (0,)
    assert kernel(torch.empty(4, 0)).tolist() == [0, 0, 0, 0]


def test_row_stride(build, device):
    assert build(ROW_SUMS)(torch.arange(12.0, device=device).view(3, 4)[:, :3]).tolist() == [3, 15, 27]


def test_misaligned_view(build, device):
    kernel = build("kernel k(x: f16[N]) -> (y: f16[N]) { y[i] = x[i] }")
    x = torch.arange(1040, dtype=torch.float16, device=device)
    for start in (0, 1, 8):
        assert_same(kernel(x[start : start + 1024]), x[start : start + 1024])


def test_padded_lanes(build):
    text = """kernel k(x: f32[N]) -> (y: f32[N]) {
        centre = mean(x[j] for j)
        y[i] = (x[i] - centre) / sqrt(mean((x[j] - centre) ** 2 for j))
    }"""
    x = torch.tensor([1.0, 2, 3])
    torch.testing.assert_close(build(text)(x).cpu(), F.layer_norm(x, (3,), eps=0))


def test_padding_nan_and_ties_in_argmax(build):
    text = "kernel k(x: f32[N]) -> (a: i64[], b: i64[]) { a = argmax(x[i] for i); b = argmin(-x[i] for i) }"
    kernel = build(text)
    cases = [([NAN] * 5, 0), ([-INF] * 5, 0), ([NAN, INF], 0), ([INF, NAN], 1), ([3.0, 7, 7], 1), ([-0.0, 0.0], 0)]
    for values, place in [*cases, ([1.0] * 700 + [NAN] * 300, 700)]:
        assert [each.item() for each in kernel(torch.tensor(values))] == [place, place], values[:5]


def test_nan_in_max(build):
    kernel = build("kernel k(x: f32[N]) -> (a: f32[], b: f32[]) { a = max(x[i] for i); b = min(x[i] for i) }")
    assert all(each.isnan() for each in kernel(torch.tensor([1, NAN, 3])))


def test_nan_in_clamp(expect):
    expect({"clamp(a, -1, 1)": torch.tensor([NAN, 1, 0.5])}, torch.tensor([NAN, 2, 0.5]))


def test_odd_reduction_width(build):
    assert build(ROW_SUMS)(torch.arange(1.0, 49)[None]).tolist() == [1176]


def test_reverse_scan(build):
    kernel = build("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = cumsum(x[i], along=i, reverse=true) }")
    assert kernel(torch.tensor([1.0, 2, 3, 4])).tolist() == [10, 9, 7, 4]


def test_scan_that_does_not_commute(build):
    kernel = build("kernel k(a: f32[N], b: f32[N]) -> (h: f32[N]) { h[t] = linrec(a[t], b[t], along=t) }")
    steps = torch.arange(128.0)
    torch.testing.assert_close(kernel(torch.full((128,), 0.5), torch.ones(128)).cpu(), 2 - 0.5**steps)
    assert_same(kernel((steps % 50 > 0).float(), torch.ones(128)), steps % 50 + 1)


def test_top_edge_of_a_histogram(build):
    text = "kernel k(x: f32[N]) -> (h: i32[4]) { forall i { if 0 <= x[i] <= 4 { h[min(i32(x[i]), 3)] += 1 } } }"
    assert build(text)(torch.tensor([0.0, 1, 2, 3, 4, 4, 5, -1])).tolist() == [1, 1, 1, 3]


def test_barrier_after_shared_atomics(build, device):
    """Emulation is repeatable, and orders its threads so as to show a missing barrier at once."""
    kernel = build("kernel k(x: i64[N]) -> (h: i32[64]) { h[x[i]] += 1 }")
    for _ in range(100 if device == "cuda" else 1):
        assert kernel(torch.arange(4096) % 64).tolist() == [64] * 64


def test_fp8_overflows_and_rounds_once(evaluate):
    types = {"f8e4m3(a)": torch.float8_e4m3fn, "f8e5m2(a * 100)": torch.float8_e5m2}
    e4m3, e5m2 = evaluate(types, torch.tensor([465, 1e4, INF, NAN, 1.0625001, 1.0625])).values()
    assert_same(e4m3.float(), torch.tensor([448, 448, 448, NAN, 1.125, 1.0]))
    assert_same(e5m2.float()[1:4], torch.tensor([INF, INF, NAN]))


def test_sum_of_bools(build):
    kernel = build("kernel k(x: bool[N]) -> (y: i64[N]) { y[i] = cumsum(x[i], along=i) }")
    assert kernel(torch.ones(4, dtype=torch.bool)).tolist() == [1, 2, 3, 4]


def test_division_is_exact(expect):
    five = torch.tensor([5.0])
    expect({"a / b": five, "a / 0.9375": five}, torch.tensor([4.6875]), torch.tensor([0.9375]))


def test_a_cast_is_not_optimised_away(expect):
    expect({"f32(bf16(a))": torch.tensor([1.0])}, torch.tensor([1.001]))


def test_tuning_leaves_the_users_data_alone(build, device):
    x = torch.ones(5000, device=device)
    build(DOUBLE, tune=True)(x)
    assert x.eq(2).all()


@pytest.mark.gpu
def test_the_stream_is_not_cached(backend):
    kernel = dslc.compile("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }", backend=backend)
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()
    kernel(x)
    with torch.cuda.graph(graph):
        y = kernel(x)
    x.fill_(5)
    graph.replay()
    assert y.eq(6).all()


def test_the_cache_tells_fast_math_apart(build, backend):
    text, x = "kernel k(a: f32[N], b: f32[N]) -> (y: f32[N]) { y[i] = a[i] / b[i] }", torch.tensor([1e-38, 8])
    assert build(text, fast_math=True)(x, torch.full((2,), 2.0))[1] == 4
    assert_same(build(text)(x, torch.full((2,), 2.0)), x / 2)
    fast, strict = (dslc.compile(text, backend=backend, fast_math=flag).emit("cubin") for flag in (True, False))
    assert fast != strict


def test_in_place_shifted_read(build, device):
    x = torch.arange(5000.0, device=device)
    build("kernel k(inout x: f32[N]) { x[i] = x.clamp[i - 1] }")(x)
    assert x.tolist() == [0, *range(4999)]
