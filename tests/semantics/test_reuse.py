"""Loops, calls of kernels, tensors as arguments, imports, constants and `like`."""

import pickle

import pytest
import torch

import dslc
from dslc.syntax.formatter import format_source

NORM = """const EPS = 1e-3
fn mean_square(t, m) = mean(t[m, n] * t[m, n] for n)
kernel norm[E](x: E[M, N], eps: f32 = EPS, w: E[N] = none) -> (y: E[M, N]) {
    y[m, n] = x[m, n] * rsqrt(mean_square(x, m) + eps)
    if w is not none {
        y[m, n] = y[m, n] * w[n]
    }
}
"""
TWICE = """import "parts/norm.k"
kernel twice(x: f32[B, D], w: f32[D]) -> (y: f32[B, D]) {
    h = norm(x, eps=0.5)
    y = norm(h, w=w)
}
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/norm.k").write_text(NORM)
    (tmp_path / "twice.k").write_text(TWICE)
    return tmp_path


def twice(x, w, eps=1e-3):
    return torch.rms_norm(torch.rms_norm(x, w.shape, eps=0.5), w.shape, w, eps)


def test_called_kernels_fuse_and_train(files, backend, device):
    kernel = dslc.load(files / "twice.k", backend=backend)
    x, w = (torch.randn(shape, device=device, requires_grad=True) for shape in [(3, 40), (40,)])
    torch.testing.assert_close(kernel(x, w), twice(x, w))
    torch.testing.assert_close(*(torch.autograd.grad(f(x, w).square().sum(), (x, w)) for f in (kernel, twice)))
    assert kernel.emit("kernel").count("@triton.jit\ndef twice" if backend == "triton" else "T.Kernel(") == 1


def test_an_imported_file_is_part_of_the_kernel(files):
    x, w = torch.randn(3, 4), torch.randn(4)
    before = dslc.load(files / "twice.k")
    stored = pickle.dumps(before)
    (files / "parts/norm.k").write_text(NORM.replace("1e-3", "2"))
    after = dslc.load(files / "twice.k")
    for kernel, eps in [(before, 1e-3), (after, 2), (pickle.loads(stored), 1e-3)]:
        torch.testing.assert_close(torch.compile(kernel, backend="aot_eager")(x, w), twice(x, w, eps))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('import "../twice.k"', "cycle|imports itself"),
        ('import "gone.k"', "cannot read .*gone.k"),
        (NORM.replace("* w[n]", "* v[n]"), r"norm\.k:6"),
        (NORM.replace("norm[E]", "twice[E]"), "twice"),
    ],
)
def test_errors_in_imported_files(files, text, message):
    (files / "parts/norm.k").write_text(text)
    with pytest.raises(dslc.CompileError, match=message):
        dslc.load(files / "twice.k")


def test_a_fault_names_the_imported_file(tmp_path):
    (tmp_path / "take.k").write_text("kernel take(x: f32[N], i: i64[P]) -> (y: f32[P]) {\n y[p] = x[i[p]] }")
    (tmp_path / "k.k").write_text('import "take.k"\nkernel k(a: f32[N], b: i64[P]) -> (c: f32[P]) { c = take(a, b) }')
    with pytest.raises(IndexError, match=r"take\.k:2"):
        dslc.load(tmp_path / "k.k")(torch.zeros(2), torch.tensor([2]))


SINKHORN = """kernel k[STEPS = 3](x: f32[B, 4, 4]) -> (p: f32[B, 4, 4]) {
    p[b, i, j] = exp(x[b, i, j])
    for step in 0..STEPS {
        rows[b, i] = sum(p[b, i, j] for j)
        p[b, i, j] = p[b, i, j] / rows[b, i] + step
        p[b, i, j] = p[b, i, j] / sum(p[b, k, j] for k)
    }
}
"""


def sinkhorn(x, steps):
    p = x.exp()
    for step in range(steps):
        p = p / p.sum(2, keepdim=True) + step
        p = p / p.sum(1, keepdim=True)
    return p


def test_loops(build):
    x = torch.randn(5, 4, 4)
    for steps in (0, 3):
        torch.testing.assert_close(build(SINKHORN)(x, STEPS=steps).cpu(), sinkhorn(x, steps))


def test_loops_train():
    x, seed = torch.randn(5, 4, 4, requires_grad=True), torch.randn(5, 4, 4)
    results = dslc.compile(SINKHORN)(x, STEPS=2), sinkhorn(x, 2)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, seed) for y in results))


TABLE = """const SIGNS: i32[2, 3] = [[1, -2, 3], [-4, 5, -6]]

kernel k(at: i64[N]) -> (y: i32[2]) {
    forall n {
        y[r] -= SIGNS[r, at[n]]
    }
}
"""


def test_tables_and_subtracting_stores(build):
    assert build(TABLE)(torch.tensor([0, 2, 2])).tolist() == [-7, 16]
    with pytest.raises(IndexError, match="SIGNS"):
        build(TABLE)(torch.tensor([3]))


def test_a_scan_along_the_leading_dimensions():
    kernel = dslc.compile("kernel k(x: i64[..., N]) -> (y: i64[..., N]) { y[..., n] = cumsum(x[..., n], along=...) }")
    x = torch.arange(24).view(2, 3, 4)
    assert torch.equal(kernel(x), x.flatten(0, 1).cumsum(0).view(2, 3, 4))


LIKE = """kernel k(x: f32[B, C, H, W], bias: f32[C]) -> (y: f32[B, C, H, W] like x) {
    y[b, c, h, w] = x[b, c, h, w] + bias[c]
}
"""


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_like(backend, device, layout):
    kernel, bias = dslc.compile(LIKE, backend=backend), torch.randn(3, device=device)
    x = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=layout)
    compiled = torch.compile(kernel, backend="aot_eager", fullgraph=True)
    for y in (kernel(x, bias), kernel(x, bias), compiled(x, bias), kernel(x.requires_grad_(), bias)):
        assert y.stride() == x.stride() and torch.equal(y, x + bias[:, None, None])


def test_the_new_words_are_free_for_names():
    text = """fn uniform(v) = v + 1
    fn sign(v) = 2 * v
    fn u16(v) = v + 10
    kernel cumsum[i4 = 1](u32: f32[N], like: f32[N], rank: f32, u4: f32 = 2) -> (f4e2m1: f32[N]) {
        weight[n] = cumsum(u32[n], along=n)
        f4e2m1[n] = u16(sign(uniform(weight[n]))) + like[n] + rank + u4 + i4
    }"""
    assert dslc.compile(text)(torch.ones(2), torch.ones(2), 3).tolist() == [21, 23]


def test_the_new_dtypes_are_free_for_compile_time_parameters():
    text = """kernel k[u32 = f16, E = u32, u16 = 2, G = u16](x: u32[i4]) -> (y: E[i4]) {
        y[n] = u32(x[n]) + largest(u32) / 65504 + G
    }"""
    assert dslc.compile(text)(torch.ones(2).half()).tolist() == [4, 4]


@pytest.mark.parametrize("text", [SINKHORN, TABLE, LIKE])
def test_the_formatter_keeps_the_new_forms(text):
    assert format_source(text.replace(" = ", "=").replace("\n    ", "\n"), "k.k") == text
