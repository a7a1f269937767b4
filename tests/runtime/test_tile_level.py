"""What only printed kernels do: `T.copy` of boxes, a backend's own maximum, and branches around divisions."""

import ctypes
import mmap
import multiprocessing

import pytest
import torch

from dslc.backends import BACKENDS
from dslc.check import read
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.runtime.emulation import EMULATED_CARD
from dslc.runtime.modules import exports_of
from dslc.runtime.printed import emulated_module
from dslc.runtime.variants import Choice, Variants


def printed(source, backend, **tiles):
    """The function of a printed module, on CPU tensors, and its first kernel's text."""
    schedule = Schedule(launches=(LaunchSchedule(tiles=tuple(tiles.items())),)) if tiles else Schedule()
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice(backend, schedule)
    [export] = exports_of([request], EMULATED_CARD)
    text = str(BACKENDS[backend].source(export.cases[0].planned[0].pipeline.launches[0].kernel))
    return emulated_module([export], BACKENDS[backend]).f, text


def before_a_locked_page(tensor):
    memory = mmap.mmap(-1, 17 * mmap.PAGESIZE)
    end = 16 * mmap.PAGESIZE
    placed = torch.frombuffer(memory, dtype=tensor.dtype, count=tensor.numel(), offset=end - tensor.nbytes)
    locked = ctypes.c_void_p(placed.data_ptr() + tensor.nbytes)
    assert ctypes.CDLL(None).mprotect(locked, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return placed.view(tensor.shape).copy_(tensor)


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_a_box_is_cut_off_at_its_tensors_ends(dtype):
    source = f"kernel f(x: {dtype}[M, 96], inout y: bf16[M, 96]) {{ y[m, n] = x[m, n] * 2 }}"
    function, text = printed(source, "tilelang")
    assert "T.copy(x[" in text and ", y[" in text
    x = torch.randn(3, 96).to({"bf16": torch.bfloat16, "f32": torch.float32}[dtype])
    function(x, y := torch.empty(3, 96, dtype=torch.bfloat16))
    assert torch.equal(y, (x * 2).bfloat16())
    arguments = before_a_locked_page(x), before_a_locked_page(y)
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def rows_with_specials():
    x = torch.randn(6, 96, generator=torch.Generator().manual_seed(0))
    x[0, 0] = x[1, 95] = x[2] = torch.nan
    x[3, 7], x[4] = torch.inf, -torch.inf
    return x


@pytest.mark.parametrize(
    ("result", "expected", "drops_nan"),
    [
        ("e[m, n] / sum(e[m, k] for k)", lambda x, top: x.softmax(1), True),
        ("x[m, n] - top[m] - log(sum(e[m, k] for k))", lambda x, top: x.log_softmax(1), True),
        ("e[m, n]", lambda x, top: (x - top).exp(), False),
        ("where(x[m, n] < top[m], 1.0, e[m, n])", lambda x, top: torch.where(x < top, 1.0, (x - top).exp()), False),
        (
            "e[m, n] / sum(where(k > 0, e[m, k], 0.0) for k)",
            lambda x, top: (x - top).exp() / (x - top).exp()[:, 1:].sum(1, keepdim=True),
            False,
        ),
    ],
    ids=["softmax", "log_softmax", "no_sum", "compared", "partial_sum"],
)
def test_a_maximum_drops_nan_only_where_no_result_shows_it(result, expected, drops_nan, backend):
    source = f"""kernel f(x: f32[M, 96]) -> (y: f32[M, 96]) {{
        top[m] = max(x[m, k] for k)
        e[m, n] = exp(x[m, n] - top[m])
        y[m, n] = {result}
    }}"""
    function, text = printed(source, backend)
    assert ("tl.max(" in text if backend == "triton" else "T.reduce_max(" in text and "_bits" not in text) == drops_nan
    x = rows_with_specials()
    torch.testing.assert_close(function(x), expected(x, x.amax(1, keepdim=True)), equal_nan=True)


@pytest.mark.parametrize("test", ["k > 4", "k > 4 * m", "k <= m", "40 - k < 8", "k < m % 2"])
def test_a_comparison_of_places_tells_the_points_of_a_vector_apart(test):
    source = f"kernel f(x: f32[M, 96]) -> (y: f32[M]) {{ y[m] = sum(where({test}, x[m, k] * 2, 0.0) for k) }}"
    function, text = printed(source, "tilelang")
    holds = eval(test, {"m": torch.arange(6)[:, None], "k": torch.arange(96)}).expand(6, 96)
    assert "T.Parallel" in text and torch.equal(function(torch.ones(6, 96)), holds.sum(1) * 2.0)


def test_a_tile_level_division_branches_only_if_memory_does_not_hide_the_plain_one():
    source = """kernel f(x: {0}[M, 4096]) -> (y: {0}[M, 4096]) {{
        y[m, n] = exp(x[m, n]) / sum(exp(x[m, k]) for k)
    }}"""
    (_, wide), (function, narrow) = (printed(source.format(t), "tilelang", n=Shape(4, 128, 8)) for t in ("f32", "bf16"))
    assert "T.Parallel" in wide and "_divides_safely(" not in wide
    assert "T.Parallel" in narrow and "_divides_safely(" in narrow
    x = torch.zeros(4, 4096, dtype=torch.bfloat16)
    x[1, :1000], x[2, 5], x[3, 9:] = -torch.inf, torch.inf, -80
    expected = x.float().exp() / x.float().exp().sum(1, keepdim=True)
    torch.testing.assert_close(function(x), expected.bfloat16(), rtol=0, atol=0, equal_nan=True)
