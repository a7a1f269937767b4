"""What only printed kernels do: boxes, a backend's own maximum, branches around divisions, loops, lanes and swaps."""

import ctypes
import mmap
import multiprocessing
import re

import pytest
import torch

from dslc.backends import BACKENDS
from dslc.backends.base import TakingTensors
from dslc.backends.tilelang.tile_level import limits
from dslc.check import read
from dslc.plan.cost.cards import card_for
from dslc.plan.schedule import LaunchSchedule, Schedule, Shape
from dslc.runtime import Kernel
from dslc.runtime.emulation import EMULATED_CARD
from dslc.runtime.modules import exports_of, kernel_source
from dslc.runtime.printed import emulated_module
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants
from dslc.tile import ir, walking

FIRST = torch.tensor([0])


def printed(source, backend, **tiles):
    """The function of a printed module, on CPU tensors, and its first kernel's text."""
    schedule = (
        Schedule(launches=(LaunchSchedule(tiles=tuple(tiles.items()), loads_ahead=False),)) if tiles else Schedule()
    )
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice(backend, schedule)
    [export] = exports_of([request], EMULATED_CARD)
    return emulated_module([export], BACKENDS[backend]).f, first_text(export, backend)


def first_text(export, backend):
    return str(BACKENDS[backend].source(export.cases[0].planned[0].pipeline.launches[0].kernel))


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
        ("where(m > 0, e[m, n] / sum(e[m, k] for k), 0.0)", lambda x, top: x.softmax(1).index_fill(0, FIRST, 0), True),
        (
            "where(top[m] < 9, e[m, n] / sum(e[m, k] for k), 0.0)",
            lambda x, top: torch.where(top < 9, x.softmax(1), 0.0),
            False,
        ),
        ("e[m, n]", lambda x, top: (x - top).exp(), False),
        ("where(x[m, n] < top[m], 1.0, e[m, n])", lambda x, top: torch.where(x < top, 1.0, (x - top).exp()), False),
        (
            "e[m, n] / sum(where(k > 0, e[m, k], 0.0) for k)",
            lambda x, top: (x - top).exp() / (x - top).exp()[:, 1:].sum(1, keepdim=True),
            False,
        ),
    ],
    ids=["softmax", "log_softmax", "chosen_rows", "choosing", "no_sum", "compared", "partial_sum"],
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
    function, text = printed(source, "tilelang", k=Shape(1, 32, 4), m=Shape(1, 4, 1))
    holds = eval(test, {"m": torch.arange(6)[:, None], "k": torch.arange(96)}).expand(6, 96)
    assert "T.Parallel" in text and torch.equal(function(torch.ones(6, 96)), holds.sum(1) * 2.0)


def test_a_tile_level_division_branches_only_if_memory_does_not_hide_the_plain_one():
    source = """kernel f(x: {0}[M, 4096]) -> (y: {0}[M, 4096]) {{
        y[m, n] = exp(x[m, n]) / sum(exp(x[m, k]) for k)
    }}"""
    (_, wide), (function, narrow) = (printed(source.format(t), "tilelang", n=Shape(4, 128, 8)) for t in ("f32", "bf16"))
    assert "T.Parallel" in wide and "_divide_by_inverse(" not in wide
    assert "T.Parallel" in narrow and "_divide_by_inverse(" in narrow
    x = torch.zeros(4, 4096, dtype=torch.bfloat16)
    x[1, :1000], x[2, 5], x[3, 9:] = -torch.inf, torch.inf, -80
    expected = x.float().exp() / x.float().exp().sum(1, keepdim=True)
    torch.testing.assert_close(function(x), expected.bfloat16(), rtol=0, atol=0, equal_nan=True)


def test_one_huge_dividend_keeps_its_thread_from_the_quick_division():
    """There it would give NaN. A NaN after it must not hide it."""
    source = """kernel f(x: bf16[M, 4096], s: f32[M]) -> (y: bf16[M, 4096]) {
        y[m, n] = exp(x[m, n]) / s[m]
    }"""
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice("tilelang")
    [export] = exports_of([request], card_for("sm_100"))
    text = first_text(export, "tilelang")
    assert "least = T.min(least, _size_key(" in text and "most = T.max(most, " in text
    x, s = torch.zeros(3, 4096, dtype=torch.bfloat16), torch.tensor([3.0, 2.0**-40, 0.5])
    x[1, 1], x[2, 1], x[2, 2] = 80, torch.inf, torch.nan
    y = emulated_module([export], BACKENDS["tilelang"]).f(x, s)
    torch.testing.assert_close(y, (x.float().exp() / s[:, None]).bfloat16(), rtol=0, atol=0, equal_nan=True)


def long_rows():
    x = torch.randn(8, 4000, generator=torch.Generator().manual_seed(0)).round()
    x[0, [700, 3999]], x[1], x[2, [9, 2500]], x[3, :3000] = torch.nan, -torch.inf, torch.inf, -torch.inf
    x[0, 5], x[4], x[4, 1500] = torch.inf, -0.0, 0.0
    return x


def test_a_looped_argmax_finds_the_first_nan_or_the_first_best():
    source = "kernel f(x: f32[M, 4000]) -> (y: i64[M]) { y[m] = argmax(x[m, n] for n) }"
    function, text = printed(source, "tilelang", m=Shape(1, 1, 1), n=Shape(2, 64, 4))
    assert "T.serial(" in text and "T.reduce_min(" in text
    assert torch.equal(function(x := long_rows()), x.argmax(1))


def test_a_total_serves_both_a_tile_and_the_one_thread_that_stores():
    source = "kernel f(x: i32[M, 2048]) -> (y: i64[M]) { y[m] = argmin(x[m, n] for n) }"
    function, text = printed(source, "tilelang", m=Shape(1, 1, 1), n=Shape(1, 128, 4))
    x = torch.randint(-99, 99, (3, 2048), dtype=torch.int32)
    x[1] = 2**31 - 1
    assert "T.reduce_min(" in text and torch.equal(function(x), x.argmin(1))


def test_a_looped_row_sums_its_exponentials_and_is_read_again():
    source = "kernel f(x: f32[M, 4000]) -> (y: f32[M, 4000]) { y[m, n] = x[m, n] - logsumexp(x[m, k] for k) }"
    function, text = printed(source, "tilelang", m=Shape(1, 1, 1), n=Shape(2, 64, 4))
    assert text.count("T.serial(") == 2 and "T.reduce_sum(" in text
    x = long_rows()
    torch.testing.assert_close(function(x), x - x.logsumexp(1, keepdim=True), equal_nan=True)


def test_a_loop_updates_what_it_carries_all_at_once():
    source = """kernel f(x: f32[M, 128]) -> (a: f32[M, 128], b: f32[M, 128]) {
        a[m, n] = x[m, n]
        b[m, n] = 1.0
        for i in 0..M {
            both[m, n] = a[m, n] + b[m, n]
            a[m, n] = b[m, n]
            b[m, n] = both[m, n]
        }
    }"""
    function, text = printed(source, "tilelang")
    assert "T.serial(" in text and "T.Parallel(" in text
    x = torch.arange(768.0).view(6, 128)
    assert torch.equal(function(x)[0], 5 * x + 8)


def test_a_transposed_tile_is_wide_on_both_sides(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SLOWDOWN", torch.inf)  # no memory time hides so small a launch's instructions
    source = "kernel f(x: f32[40, 72]) -> (y: f16[72, 40]) { y[n, m] = x[m, n] }"
    function, text = printed(source, "tilelang", m=Shape(1, 4, 8), n=Shape(1, 8, 4))
    assert "T.copy(x[" in text and ", y[" in text
    x = torch.randn(40, 72)
    assert torch.equal(function(x), x.T.half())


def test_partners_come_from_registers_and_from_other_lanes():
    source = "kernel f(x: f32[M, 64]) -> (y: f32[M, 64]) { v[m, n] = x[m, n] * 3; y[m, n] = v[m, n ^ 18] - v[m, n] }"
    function, text = printed(source, "tilelang", m=Shape(1, 2, 1), n=Shape(1, 16, 4))
    assert "T.shfl_xor(" in text and "T.Parallel(" in text
    x = torch.randn(5, 64)
    assert torch.equal(function(x), x[:, torch.arange(64) ^ 18] * 3 - x * 3)


def test_the_lanes_of_a_run_are_one_tile():
    source = "kernel f(q: i32[M, 64]) -> (w: f16[M, 512]) { w[m, n] = (q[m, n // 8] >> n % 8 * 4 & 15) - 8 }"
    function, text = printed(source, "tilelang")
    assert "T.Parallel(" in text and text.count(" >> ") <= 3  # one is in the comment
    q = torch.randint(-(2**31), 2**31, (3, 64), dtype=torch.int32)
    assert torch.equal(function(q), ((q[..., None] >> torch.arange(8) * 4 & 15) - 8).view(3, 512).half())


def test_a_long_chain_of_scalars_is_looked_through_once():
    """Each reads two earlier ones, so following every path would never end."""
    chain = "\n".join(f"s{at + 2} = s{at + 1} * 3 ^ s{at}" for at in range(60))
    source = f"""kernel f(x: i32[M, 64], given: i32[2]) -> (y: f32[M, 64]) {{
        s0 = given[0]
        s1 = given[1]
        {chain}
        y[m, n] = where(x[m, n] < s61, 1.0, 2.0)
    }}"""
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice("tilelang")
    assert "s61" in first_text(exports_of([request], EMULATED_CARD)[0], "tilelang")


def test_the_total_of_a_smaller_tile_reaches_all_threads_of_its_row():
    source = """kernel f(x: f32[M, 8, 32], w: f32[M, 8]) -> (y: f32[M, 8]) {
        y[m, k] = sum(x[m, k, n] - min(w[m, j] for j) for n)
    }"""
    function, _ = printed(source, "tilelang", m=Shape(2, 2, 1), k=Shape(1, 8, 1), n=Shape(1, 8, 4))
    x, w = torch.randint(9, (5, 8, 32)).float(), torch.randint(99, (5, 8)).float()
    assert torch.equal(function(x, w), (x - w.amin(1)[:, None, None]).sum(2))


def test_names_within_a_loop_are_not_cancelled():
    """TileLang would write `total` out, since it reads no fragment, and then take `total - big` for `small`."""
    source = """kernel f(x: f32[M, 96]) -> (y: f32[M, 96]) {
        forall m, n {
            big = x[m, n] * 1e9
            small = x[m, n] * 3
            total = big + small
            y[m, n] = total - big
        }
    }"""
    function, text = printed(source, "tilelang")
    assert "    big = " in text
    x = torch.randn(5, 96)
    assert torch.equal(function(x), (x * 1e9 + x * 3) - x * 1e9)


def test_a_failed_comparison_says_nothing_of_its_opposite():
    source = """kernel f(x: f32[M, 96], p: f32) -> (y: f32[M, 96]) {
        k = where(p < 1, 2, 3)
        y[m, n] = where(p >= 1, 7, k) * where(x[m, n] < 1, x[m, n], where(x[m, n] >= 1, 2.0, p < 0))
    }"""
    function, text = printed(source, "tilelang")
    x = rows_with_specials()
    expected = 3 * torch.where(x < 1, x, torch.where(x >= 1, 2.0, 0.0))
    assert "T.if_then_else(" in text and torch.equal(function(x, torch.nan), expected)


def test_gathers_of_single_elements_have_offsets_of_32_bits():
    source = """kernel f(x: f32[C, H, W], i: i32[A], j: i32[B]) -> (y: f32[C, A, B]) {
        y[c, a, b] = x.clamp[c, i[a], j[b]]
    }"""
    function, text = printed(source, "tilelang", c=Shape(8, 1, 1), a=Shape(1, 2, 1), b=Shape(1, 32, 1))
    x, i, j = torch.randn(11, 5, 8), torch.arange(-2, 7, dtype=torch.int32), torch.arange(-9, 31, dtype=torch.int32)
    assert "T.uint32(c_block" in text and torch.equal(function(x, i, j), x[:, i.clamp(0, 4)][:, :, j.clamp(0, 7)])


def test_a_rows_subscript_is_clamped_truncated_and_wrapped_without_helpers():
    source = """kernel f(x: f32[R, 96], at: f32[M]) -> (y: f32[M, 96]) {
        v[m] = max(at[m] * 2, 0)
        i[m] = i32(v[m])
        y[m, n] = x.clamp[i[m] + 1, n] / v[m]
    }"""
    function, text = printed(source, "tilelang", n=Shape(1, 32, 4), m=Shape(1, 4, 1))
    assert "T.Parallel" in text and "_max(" not in text and "_unsigned(" not in text
    x, at = torch.randn(5, 96), torch.tensor([torch.nan, torch.inf, -0.0, -3.0, 0.7, 1.3, 2e9, 9.0])
    expected = reference(source)(x, at + 0.0)  # the card's maximum takes 0.0 over -0.0
    torch.testing.assert_close(function(x, at), expected, rtol=0, atol=0, equal_nan=True)


def test_a_pasted_matrix_of_any_size_has_offsets_of_64_bits():
    source = """kernel f(x: bf16[R, D], at: i32[M, 8]) -> (y: bf16[M, D]) {
        y[m, d] = sum(x[at[m, k], d] for k)
    }"""
    backend, variants, card = BACKENDS["tilelang"], Variants(read(source, "f.k").kernels["f"]), card_for("sm_100")
    sample = sample_call(variants, {})
    plan = variants.plan(sample.program, sample.argument_class(card.access_bytes), card, Choice("tilelang"))
    kernel = backend.lower_to_paste(plan).launches[0].kernel
    steps = walking.instructions(kernel.body)
    assert any(isinstance(step, ir.Store) and step.access.offset.dtype.bits == 64 for step in steps)
    assert isinstance(kernel, TakingTensors)
    stores = re.findall(r"\by(?:_ptr)?(?:\[| \+ ).*", backend.emit(ir.Kernel(**vars(kernel)), "sm_100", "cuda"))
    assert stores and all("* ((int64_t)D)" in store and "* D" not in store for store in stores)


def test_a_widened_integer_is_shifted_in_64_bits():
    source = "kernel f(x: i32[M, 96]) -> (y: i64[M, 96]) { y[m, n] = (i64(x[m, n]) >> 63) ^ (i64(x[m, n]) >> n % 64) }"
    function, text = printed(source, "tilelang")
    x = torch.randint(-(2**31), 2**31, (5, 96), dtype=torch.int32)
    assert "T.Parallel" in text and torch.equal(function(x), (x.long() >> 63) ^ (x.long() >> torch.arange(96) % 64))


def reference(source):
    return Kernel(read(source, "f.k").kernels["f"], backend="reference")


def test_a_shifted_box_stays_wide_where_the_row_is_known_to_be_long_enough():
    source = """kernel f(x: f32[M, D]) -> (y: f32[M, 64]) {
        require D >= 128
        y[m, d] = x[m, d + 64] * 2
    }"""
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice("tilelang")
    [export] = exports_of([request], EMULATED_CARD)
    text, kernel = first_text(export, "tilelang"), export.cases[0].planned[0].pipeline.launches[0].kernel
    assert "T.assume(D >= 128)" in text and "T.copy(x[" in text
    assert not re.search(r"(?<!&\()\bx\[", BACKENDS["tilelang"].emit(kernel, EMULATED_CARD.arch, "cuda"))
    x = torch.randn(5, 128)
    assert torch.equal(emulated_module([export], BACKENDS["tilelang"]).f(x), x[:, 64:] * 2)


def test_copies_that_share_only_random_bits_are_a_vector():
    source = """kernel f(x: f32[1024], seed: i64, step: i64) -> (y: bf16[1024]) {
        y[n] = bf16(sqrt(x[n] / x.clamp[step]), random=random_bits(seed, n, step))
    }"""
    schedule = Schedule(launches=(LaunchSchedule(copies=(("n", 4),), flatten=False),))
    request = Variants(read(source, "f.k").kernels["f"]), {}, Choice("tilelang", schedule)
    [export] = exports_of([request], EMULATED_CARD)
    text, function = first_text(export, "tilelang"), emulated_module([export], BACKENDS["tilelang"]).f
    assert "T.copy(x[" in text and '"random_word", seed, ' in text and "T.sqrt(" in text and "_unsigned" not in text
    x = torch.rand(1024) + 1
    x[1:7] = torch.tensor([0.0, -0.0, 1e-42, torch.inf, torch.nan, -1.0])
    for seed, step in [(-(2**40) - 5, -3), (7, 2**33 + 1)]:
        expected = reference(source)(x, seed, step)
        torch.testing.assert_close(function(x, seed, step), expected, rtol=0, atol=0, equal_nan=True)


def test_lanes_are_reduced_and_taken_in_pairs_within_their_thread(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SLOWDOWN", torch.inf)
    source = """kernel f(x: f32[4096]) -> (top: f32[1024], y: f32[2048]) {
        forall g in 0..1024 {
            top[g] = max(max(x[4 * g], x[4 * g + 1]), max(x[4 * g + 2], x[4 * g + 3]))
            first = x[4 * g] - x[4 * g + 1] * 3
            second = x[4 * g + 2] - x[4 * g + 3] * 3
            y[2 * g] = first
            y[2 * g + 1] = second
        }
    }"""
    function, text = printed(source, "tilelang", g=Shape(2, 32, 1))
    assert "T.unroll(4):" in text and " * 2 + 1]" in text
    x = torch.randn(4096)
    x[1], x[4:8], x[11] = torch.nan, -torch.inf, torch.inf
    for result, expected in zip(function(x), reference(source)(x), strict=True):
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_a_tile_of_less_than_a_warp_is_padded():
    source = "kernel f(x: f32[16]) -> (y: f32[16]) { y[n] = x[n] * 2 }"
    function, text = printed(source, "tilelang", n=Shape(1, 4, 4))
    x = before_a_locked_page(torch.randn(16))
    assert "T.Parallel" in text and torch.equal(function(x), x * 2)


def test_a_pasted_kernel_tests_once_for_faults_with_one_cause(backend):
    source = """kernel f(inout a: f32[M, A, 64], inout b: f32[M, B, 64], s: f32[P], at: i64[M]) {
        a[m, h, d] = a[m, h, d] * s[at[m]]
        b[m, h, d] = b[m, h, d] * s[at[m]]
    }"""
    text = kernel_source([(Variants(read(source, "f.k").kernels["f"]), {}, Choice(backend))], "sm_100")
    assert len(re.findall(r"fault\[0\] =|store\(fault_ptr", text)) == text.count('"""Writes')


def test_single_lanes_are_taken_from_a_computed_tile(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SLOWDOWN", torch.inf)
    source = "kernel f(q: i16[256, 4]) -> (y: i32[256]) { y[g] = i32(q[g, 0]) * i32(q[g, 1]) - i32(q[g, 2] ^ q[g, 3]) }"
    function, text = printed(source, "tilelang", g=Shape(2, 32, 1))
    q = torch.randint(-99, 99, (256, 4), dtype=torch.int16)
    assert re.search(r"\[\w+, 1\]", text) and "T.Parallel" in text and torch.equal(function(q), reference(source)(q))


def test_the_lanes_of_a_smaller_tile_keep_a_kernel_per_thread(monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SLOWDOWN", torch.inf)
    source = """kernel f(x: f32[8, 64, 2], w: f32[64, 2]) -> (y: f32[8, 64]) {
        y[m, n] = x[m, n, 0] * w[n, 1] - x[m, n, 1] / w[n, 0]
    }"""
    function, text = printed(source, "tilelang", n=Shape(1, 32, 1), m=Shape(1, 4, 1))
    x, w = torch.randn(8, 64, 2), torch.randn(64, 2)
    assert "lanes of a smaller tile" in " ".join(text.split()) and torch.equal(function(x, w), reference(source)(x, w))


def test_copies_stay_where_no_compiler_would_find_what_they_share():
    source = "kernel f(x: f32[1024], k: i64) -> (y: f32[1024]) { y[n] = x[n] * uniform(k, n + 4 * k, k) }"
    schedule = Schedule(launches=(LaunchSchedule(copies=(("n", 4),), flatten=False),))
    text = kernel_source([(Variants(read(source, "f.k").kernels["f"]), {}, Choice("tilelang", schedule))], "sm_100")
    assert "n_piece" in text
