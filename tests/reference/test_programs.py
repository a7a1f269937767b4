import math

import numpy as np
import pytest
import scipy.signal
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from dslc.check import read
from dslc.program.build import evaluate
from dslc.reference import evaluator, run
from dslc.reference.elementwise import torch_dtype

NAN, INF = math.nan, math.inf


@pytest.fixture
def call(device):
    """Runs `kernel k` + text on the device, with sizes read off the arguments. Gives what it wrote, on the CPU."""

    def call(text, *arguments, before=""):
        program = read(f"{before}\nkernel k{text}", "k.k").kernels["k"].program({})
        tensors, values = {}, {}
        for tensor, argument in zip(program.parameters, arguments, strict=True):
            tensors[tensor.name] = torch.as_tensor(argument, dtype=torch_dtype(tensor.dtype)).to(device, copy=True)
            sizes = zip(tensor.shape, tensors[tensor.name].shape, strict=True)
            values |= {size.name: length for size, length in sizes if size in program.sizes}
        for output in program.outputs:
            shape = [evaluate(size, values) for size in output.shape]
            tensors[output.name] = torch.ones(shape, device=device).to(torch_dtype(output.dtype))
        run(program, tensors, values)
        written = [tensors[tensor.name].cpu() for tensor in program.interface if tensor.role != "input"]
        return written[0] if len(written) == 1 else written

    return call


@pytest.fixture(params=[1 << 22, 20], ids=["whole", "slabs"])
def slabs(request, monkeypatch):
    monkeypatch.setattr(evaluator, "_SLAB_POINTS", request.param)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) + 0.5


def exactly(got, expected):
    assert_close(got, torch.as_tensor(expected, dtype=got.dtype), rtol=0, atol=0, equal_nan=True)


def test_a_named_value_keeps_what_it_read(call):
    text = "(inout a: f32[N], inout b: f32[N]) { forall i { old = a[i]; a[i] = b[i]; b[i] = old + a[i] } }"
    a, b = call(text, [1, 2], [10, 20])
    assert (a.tolist(), b.tolist()) == ([10, 20], [11, 22])
    assert call("(inout s: f32[]) -> (t: f32[]) { old = s + 0; s = 5; t = old }", 2)[1] == 2


def test_a_statement_reads_before_it_writes(call):
    exactly(call("(inout x: i64[N]) { x[i] = x.clamp[i - 1] }", torch.arange(5)), [0, 0, 1, 2, 3])


def test_outputs_start_as_zero(call):
    exactly(call("(x: f32[N]) -> (y: f32[N]) { y[i in 1..N] = x[i] }", [4, 5]), [0, 5])


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize(
    ("mode", "peer"), [("clamp", "edge"), ("reflect", "reflect"), ("wrap", "wrap"), ("fill(0)", "constant")]
)
def test_boundary_modes(call, mode, peer, size):
    x = random(size)
    exactly(call(f"(x: f32[N]) -> (y: f32[N + 24]) {{ y[i] = x.{mode}[i - 12] }}", x), np.pad(x.numpy(), 12, peer))


def test_only_fill_reads_an_empty_tensor(call):
    exactly(call("(x: f32[N]) -> (y: f32[2]) { y[i] = x.fill(7)[i] }", []), [7, 7])
    with pytest.raises(IndexError, match="`x`"):
        call("(x: f32[N], at: i64[M]) -> (y: f32[M]) { y[i] = x.clamp[at[i]] }", [], [0])


@pytest.mark.parametrize("bad", [-1, 2])
@pytest.mark.parametrize(("body", "name"), [("y[i] = x[at[i]]", "x"), ("y[at[i]] = x[i]", "y")])
def test_a_subscript_out_of_range_faults(call, body, name, bad):
    with pytest.raises(IndexError, match=f"k.k:2: .*`{name}`"):
        call(f"(x: f32[N], at: i64[N]) -> (y: f32[N]) {{ {body} }}", [1, 2], [0, bad])


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = where(at[i] >= 0, x[at[i]], 0)",
        "forall i { if at[i] >= 0 { y[i] = x[at[i]] } }",
        "y[i] = sum(x[at[i]] for k in 0..1 if at[i] >= 0)",
        "y[i] = sum(x[at[i]] for k in 0..at[i])",
        "forall i in 0..N, k in 0..at[i] { y[i] += x[at[i]] }",
    ],
)
def test_reads_that_are_not_made_do_not_fault(call, body):
    exactly(call(f"(x: f32[N], at: i64[N]) -> (y: f32[N]) {{ {body} }}", [1, 2], [1, -1]), [2, 0])


@pytest.mark.parametrize(
    ("how", "peer", "empty"),
    [
        ("sum", torch.sum, 0),
        ("prod", torch.prod, 1),
        ("mean", torch.mean, NAN),
        ("max", torch.amax, -INF),
        ("min", torch.amin, INF),
        ("argmax", torch.argmax, -1),
        ("argmin", torch.argmin, -1),
        ("logsumexp", torch.logsumexp, -INF),
    ],
)
def test_reductions(call, slabs, how, peer, empty):
    x = random(6, 37).round(decimals=1)
    x[1, [3, 20]], x[2], x[3, 5], x[4, :9] = NAN, -INF, INF, -INF
    head = "(x: f32[M, N]) -> (y: f32[M])"
    assert_close(call(f"{head} {{ y[m] = {how}(x[m, n] for n) }}", x), peer(x, 1).float(), equal_nan=True)
    assert_close(
        call(f"{head} {{ y[m] = {how}(x[m, n] for n if n < 11) }}", x), peer(x[:, :11], 1).float(), equal_nan=True
    )
    ragged = [peer(x[m, :m], 0) if m else empty for m in range(6)]
    assert_close(
        call(f"{head} {{ y[m] = {how}(x[m, n] for n in 0..m) }}", x), torch.tensor(ragged).float(), equal_nan=True
    )
    exactly(call(f"{head} {{ y[m] = {how}(x[m, n] for n) }}", x[:, :0]), [empty] * 6)


def test_argmax_gives_the_index_itself(call):
    exactly(call("(x: i32[N]) -> (y: i64[N]) { y[i] = argmax(x.clamp[i + d] for d in -1..=1) }", [3, 3, 7]), [-1, 1, 0])


def test_a_short_sum_runs_in_source_order(call):
    x = random(40, 25) * 1000
    text = "(x: f32[M, 25]) -> (y: f32[M]) { y[m] = sum(x[m, 5 * a + b] for a in 0..5, b in 0..5) }"
    exactly(call(text, x), np.add.accumulate(x.numpy(), axis=1)[:, -1])
    assert call(text, torch.full((1, 25), -0.0)).signbit().all()


def test_windows(call, slabs):
    x = random(9, 11)
    text = "(x: f32[H, W]) -> (z: f32[H, W]) { z[y, w] = max(x.fill(-inf)[y + a, w + b] for a in -3..=3, b in -3..=3) }"
    exactly(call(text, x), F.max_pool2d(x[None], 7, 1, 3)[0])


def test_ranges_from_data(call, slabs):
    x, offsets = random(9), torch.tensor([0, 4, 4, 9])
    text = (
        "(x: f32[N], at: i64[E]) -> (y: f32[3]) { require E == 4; y[b in 0..3] = sum(x[k] for k in at[b]..at[b + 1]) }"
    )
    assert_close(call(text, x, offsets), torch.segment_reduce(x, "sum", offsets=offsets))


@pytest.mark.parametrize("along", ["m", "n"])
@pytest.mark.parametrize(("how", "first"), [("cumsum", 0), ("cumprod", 1), ("cummax", -INF), ("cummin", INF)])
def test_scans(call, how, first, along):
    x, dim = random(6, 13), "mn".index(along)

    def scan(options):
        return call(f"(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = {how}(x[m, n], along={along}{options}) }}", x)

    def peer(values):
        result = getattr(torch, how)(values, dim)
        return result if isinstance(result, torch.Tensor) else result.values

    assert_close(scan(""), peer(x))
    assert_close(scan(", reverse=true"), peer(x.flip(dim)).flip(dim))
    assert_close(scan(", exclusive=true"), peer(x).roll(1, dim).index_fill(dim, torch.tensor(0), first))


def test_a_nan_does_not_cross_a_reset(call):
    text = "(x: f32[N], r: bool[N]) -> (y: f32[N]) {{ y[i] = {}x[i], along=i, reset=r[i]{}) }}"
    x, resets = [1, NAN, 3, 4, 5], [False, False, True, False, False]
    exactly(call(text.format("cumsum(", ""), x, resets), [1, NAN, 3, 7, 12])
    exactly(call(text.format("cumsum(", ", reverse=true, exclusive=true"), x, resets), [NAN, 3, 0, 5, 0])
    exactly(call(text.format("linrec(2, ", ", init=1"), x, resets), [3, NAN, 5, 14, 33])


def test_a_reverse_scan_over_a_ragged_range(call):
    text = (
        "(x: f32[N, N]) -> (y: f32[N, N]) { forall i, j in 0..=i { y[i, j] = cumsum(x[i, j], along=j, reverse=true) } }"
    )
    x = random(5, 5)
    assert_close(call(text, x), x.tril().flip(1).cumsum(1).flip(1))


def test_linrec(call):
    x = random(129)
    expected = scipy.signal.lfilter([1], [1, -0.5], x.numpy(), zi=[1.0])[0]
    got = call("(x: f32[N]) -> (y: f32[N]) { y[i] = linrec(0.5, x[i], along=i, init=2) }", x)
    assert_close(got, torch.tensor(expected).float())


def test_a_user_function_that_does_not_commute(call, slabs):
    before = "fn digits((a, b), (c, d)) = (a * c, b * c + d)"
    text = """(x: i64[M, N]) -> (y: i64[]) {
        scale, number = reduce(digits, (10, x[m, n]) for m, n, identity=(1, 0))
        y = number
    }"""
    assert call(text, torch.arange(1, 10).view(3, 3), before=before) == 123456789


def test_accumulation_rounds_once(call):
    assert call("(x: bf16[N], inout s: bf16[]) { forall i { s += x[i] } }", torch.ones(8), 256) == 264


@pytest.mark.parametrize(("operator", "peer"), [("+=", "sum"), ("max=", "amax"), ("min=", "amin")])
def test_scatter(call, operator, peer):
    x, at, old = random(40).mul(4).round(), torch.arange(40) * 7 % 5, random(7).round()
    x[3] = NAN
    got = call(f"(x: f32[N], at: i64[N], inout h: f32[B]) {{ h[at[i]] {operator} x[i] }}", x, at, old)
    exactly(got, old.scatter_reduce(0, at, x, peer))
