"""Printed kernels call named functions for exact divisions and the like, and for what each of their points repeats."""

import ast
import functools
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from dslc.backends import BACKENDS
from dslc.backends.code import integer_text
from dslc.backends.standalone.module import print_module
from dslc.backends.wrapping import LINE_LENGTH, wrap
from dslc.check import read
from dslc.plan.schedule import UNPINNED, LaunchSchedule, Schedule, Shape
from dslc.runtime import Kernel
from dslc.runtime.emulation import EMULATED_CARD
from dslc.runtime.modules import exports_of, kernel_source
from dslc.runtime.printed import emulated_module
from dslc.runtime.variants import Choice, Variants

N = 512
EDGES = [0.0, -0.0, 1e-42, -1e-42, 1e-30, 3.0, -7.5, 300.0, 1e10, -1e10, 3e38, torch.inf, -torch.inf, torch.nan, 1, 2]
ROWS = Schedule(launches=(LaunchSchedule(tiles=(("n", Shape(4, 32, 4)),), flatten=False),))


def copying(count):
    return Schedule(launches=(LaunchSchedule(copies=(("n", count),), flatten=False),))


def printed(source, backend, schedule=UNPINNED):
    """The text of the planned kernel, and a function that runs just that kernel."""
    request = Variants(read(source, "f.k").kernels["f"]), {"N": N}, Choice(backend, schedule)
    [export] = exports_of([request], EMULATED_CARD)
    [launch] = export.cases[0].planned[0].pipeline.launches
    module = emulated_module([export], BACKENDS[backend])

    def run(*arguments):
        result = module.f(*arguments)
        module.synchronize()
        assert module.launched[-1] == launch.kernel.name
        return result

    return BACKENDS[backend].source(launch.kernel), run


def values():
    x = torch.randn(3, N, generator=torch.Generator().manual_seed(0)) * 20
    x[0, : len(EDGES)] = torch.tensor(EDGES)
    return x


def saturated(x):
    return x.double().nan_to_num(0).clamp(-(2**31), 2**31 - 1).int()


@pytest.mark.parametrize(
    ("helper", "dtype", "value", "expected", "ulps"),
    [
        ("_sqrt", "f32", "sqrt(x[m, n])", lambda x, s: x.double().sqrt().float(), 0),
        ("_sigmoid", "f32", "sigmoid(x[m, n])", lambda x, s: x.double().sigmoid().float(), 8),
        ("_divide_by_constant", "f32", "x[m, n] / 9", lambda x, s: x / torch.full_like(x, 9), 0),
        ("_divide_(coarsely|tamed)", "f16", "x[m, n] / s[m]", lambda x, s: (x / s).half(), 0),
        (r'(_saturate_i32|call_extern(?=.*"trunc_i32"))', "i32", "i32(x[m, n])", lambda x, s: saturated(x), 0),
    ],
)
def test_a_named_helper_gives_pytorchs_values(helper, dtype, value, expected, ulps, backend):
    source, run = printed(
        f"kernel f(x: f32[M, N], s: f32[M]) -> (y: {dtype}[M, N]) {{ y[m, n] = {value} }}", backend, ROWS
    )
    assert re.search(rf"{helper}\(", source.definition) and not re.search(r"fma\b|fmaf", source.definition)
    x, s = values(), torch.tensor([3.0, -1e-3, 7e-30])
    tolerance = {"rtol": ulps * 2**-24, "atol": ulps * 2**-149}
    torch.testing.assert_close(run(x, s), expected(x, s[:, None]), equal_nan=True, **tolerance)


def test_a_row_is_divided_by_its_inverse_where_that_is_safe(backend):
    text = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] / x[m, argmax(f64(x[m, k]) for k)] }"
    source, run = printed(text, backend, ROWS)
    assert "_divide_by_inverse(" in source.definition
    x = values()
    x[1, 7] = 1e-42
    torch.testing.assert_close(run(x), x / x.amax(1, keepdim=True), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("extreme", ["max", "min"])
def test_tile_level_extremes_keep_nan_of_either_sign(extreme):
    text = f"kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = x[m, n] - {extreme}(x[m, k] for k) }}"
    source, run = printed(text, "tilelang")
    assert f"T.reduce_{extreme}(" in source.definition
    x = values()[1:].repeat(4, 1)
    x[0, 9], x[1, 500], x[2, 3], x[3, 4] = torch.nan, -torch.nan, torch.inf, -torch.inf
    x[4], x[5] = x[4].abs(), -x[5].abs()
    expected = x - getattr(x, f"a{extreme}")(1, keepdim=True)
    torch.testing.assert_close(run(x), expected, rtol=0, atol=0, equal_nan=True)


def test_a_helper_may_stand_in_a_condition(backend):
    value = "where(n > 2 and i32(x[m, n]) > 3 or sigmoid(x[m, n]) < 0.25, sigmoid(x[m, n]), 2)"
    _, run = printed(f"kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = {value} }}", backend)
    x = values()
    chosen = (torch.arange(N) > 2) & (saturated(x) > 3) | (x.sigmoid() < 0.25)
    torch.testing.assert_close(run(x), torch.where(chosen, x.sigmoid(), 2))


def test_a_helper_may_be_given_scalar_parameters(backend):
    text = "kernel f(x: i32[M, N], a: f32, b: f32) -> (y: i32[M, N]) { y[m, n] = x[m, n] + i64(a) * 1000 + i64(b) }"
    source, run = printed(text, backend)
    assert "_saturate_i64(" in source.definition
    x = torch.arange(N, dtype=torch.int32).repeat(3, 1)
    assert torch.equal(run(x, 5.5, 100.5), x + 5100)


def test_a_repeated_value_may_be_named_like_a_combiner(backend):
    text = """kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
        forall m, n {
            combine_exp_sum = sum(x.wrap[m, n + d] * x.wrap[m, n + d] * 3 + 2 for d in -2..=2)
            y[m, n] = combine_exp_sum * combine_exp_sum + logsumexp(x[m, k] for k)
        }
    }"""
    _, run = printed(text, backend, copying(4))
    x = values()[1:].repeat(32, 1) / 20
    window = sum((x * x * 3 + 2).roll(d, 1) for d in range(-2, 3))
    torch.testing.assert_close(run(x), window * window + x.logsumexp(1, keepdim=True))


@pytest.mark.parametrize("given", ["seed, n, m", "7, n"])
def test_philox_is_one_call_for_the_lanes_of_a_run(given, backend):
    text = f"kernel f(x: f32[M, N], seed: i64) -> (y: f32[M, N]) {{ y[m, n] = x[m, n] * uniform({given}) }}"
    source, run = printed(text, backend, copying(4))
    assert len(re.findall(r'_philox\(|"random_word"', source.definition)) == 1
    x = torch.ones(3, N)
    assert torch.equal(run(x, -5), Kernel(read(text, "f.k").kernels["f"], backend="reference")(x, -5))


SPREAD = """
kernel f(x: f32[M, N]) -> (y: f32[M, N]) {
    forall m, n {
        centre = mean(x.clamp[m, n + d] for d in -2..=2)
        spread = sqrt(mean((x.clamp[m, n + d] - centre) ** 2 for d in -2..=2))
        y[m, n] = spread + max(x.clamp[m, n + d] for d in -2..=2)
    }
}"""


@pytest.mark.parametrize("copies", [4, 8])
def test_what_each_point_repeats_is_printed_once(copies, backend):
    source, run = printed(SPREAD, backend, copying(copies))
    assert len(re.findall(r"(?<!def )\b_(f_kernel_y|y_of)\(", source.definition)) == copies
    assert len(re.findall(r"\bspread\w* = ", str(source))) == 1
    assert len(re.findall(r"(?<!def )_sqrt\(", str(source))) == 1
    x = values()[1:]
    windows = functional.pad(x, (2, 2), mode="replicate").unfold(1, 5, 1)
    torch.testing.assert_close(run(x), windows.std(2, correction=0) + windows.amax(2))


def test_each_copy_counts_through_one_call(backend):
    text = """kernel f(x: f32[M, N]) -> (y: i32[64]) {
        y[b] = 0
        forall m, n {
            step = abs(x.clamp[m, n + 1] - x[m, n])
            if 1 <= step <= 100 { y[min(i32(step * step * 0.01 + step * 0.25), 63)] += 1 }
        }
    }"""
    launches = LaunchSchedule(("y.2",), copies=(("n", 4),), flatten=False, tables=True), LaunchSchedule(("y",))
    request = Variants(read(text, "f.k").kernels["f"]), {"N": N}, Choice(backend, Schedule(launches=launches))
    [export] = exports_of([request], EMULATED_CARD)
    source = BACKENDS[backend].source(export.cases[0].planned[0].pipeline.launches[-1].kernel)
    assert len(re.findall(r"(?<!def )\b_\w*bucket\w*\(", source.definition)) == 4
    x = values()
    expected = Kernel(read(text, "f.k").kernels["f"], backend="reference")(x)
    assert torch.equal(emulated_module([export], BACKENDS[backend]).f(x), expected)


def test_assembly_that_points_share_is_not_repeated():
    """nvcc would compute each copy."""
    window = "max(x.clamp[m + e, n + d] for d in -1..=1, e in -1..=1)"
    text = f"kernel f(x: f32[M, N]) -> (y: f32[M, N]) {{ y[m, n] = {window} }}"
    source, run = printed(text, "tilelang", copying(8))
    assert "_of(" not in source.definition
    x = values()[1:]
    assert torch.equal(run(x), functional.max_pool2d(x[None], 3, 1, 1)[0])


def test_lanes_are_read_and_written_in_place():
    source, _ = printed(SPREAD, "tilelang", copying(4))
    assert "x_run[3]" in source.definition and "y_run[3] = " in source.definition
    assert not re.search(r"^ *\w+(\[\w+\])? = \w+(\[\w+\])?$", source.definition, re.MULTILINE)


def test_long_calls_fill_their_lines():
    statement = f"y = f({', '.join(f'value_{at}' for at in range(30))})"
    lines = wrap(statement, "")
    assert len(lines) == 5 and max(map(len, lines)) <= LINE_LENGTH
    assert "".join("".join(lines).split()) == statement.replace(" ", "")


def test_masks_are_hexadecimal_and_sizes_are_not():
    one = int(np.float32(1).view(np.int32))
    numbers = [2**32 - 1, -(2**31), one, 10**9, 131072, -3]
    assert list(map(integer_text, numbers)) == ["0xFFFFFFFF", "-0x80000000", "0x3F800000", "1000000000", "131072", "-3"]


GATHERED = """kernel f(x: f32[R, N], at: i32[M, {0}], w: f32[M, {0}]) -> (y: f32[M, N]) {{
    y[m, n] = sum(w[m, k] * x[at[m, k], n] for k){1}
}}"""


@pytest.mark.parametrize("terms", [5, 8])
def test_an_unrolled_sum_is_a_loop_with_the_same_order(terms, backend):
    source, run = printed(GATHERED.format(terms, ""), backend)
    assert re.search(rf"for k in (tl.range|T.unroll)\({terms}\b", source.definition)
    x, at, w = values(), torch.arange(7 * terms, dtype=torch.int32).view(7, terms) % 3, torch.rand(7, terms)
    at[0] = 0  # then the sum of -0.0 is -0.0
    expected = functools.reduce(torch.add, (w[:, k, None] * x[at[:, k]] for k in range(terms)))
    y = run(x, at, w)
    torch.testing.assert_close(y, expected, rtol=0, atol=0, equal_nan=True)
    assert y[0, 1].signbit()
    at[3, terms - 2] = 3
    with pytest.raises(IndexError):
        run(x, at, w)


def test_a_sum_stays_unrolled_if_one_of_its_loads_serves_more():
    source, run = printed(GATHERED.format(4, " + x[at[m, 2], n]"), "triton")
    assert "for k in" not in source.definition
    x, at, w = values().round()[1:], torch.tensor([[0, 1, 1, 0]], dtype=torch.int32), torch.ones(1, 4)
    assert torch.equal(run(x, at, w), 2 * x[:1] + 3 * x[1:])


def test_a_looped_sum_takes_strided_tensors(backend):
    source = "kernel f(x: f32[R, N], at: i32[M, 4]) -> (y: f32[M, N]) { y[m, n] = sum(x[at[m, k], n] for k) }"
    [export] = exports_of([(Variants(read(source, "f.k").kernels["f"]), {"N": 7}, Choice(backend))], EMULATED_CARD)
    module = emulated_module([export], BACKENDS[backend])
    x, at = torch.arange(35.0).view(7, 5).T, torch.arange(12, dtype=torch.int32).view(4, 3).T % 5
    assert torch.equal(module.f(x, at), x[at].sum(1)) and "general" in module.launched[-1]


def test_a_sum_or_a_difference_is_one_named_call():
    text = """kernel f(x: bf16[M, N]) -> (y: bf16[M, N]) {
        forall m, n {
            a = exp(x[m, n])
            b = tanh(x[m, n]) / (a + 1)
            y[m, n] = where(n % 2 == 0, a + b, a - b) * where(x[m, n] < 0, b - a, b + a)
        }
    }"""
    source, run = printed(text, "triton")
    assert "_plus_if(" in source.definition and "_minus_if(" in source.definition and "0x" not in source.definition
    x = (values() / 20).bfloat16()
    expected = Kernel(read(text, "f.k").kernels["f"], backend="triton")(x)
    torch.testing.assert_close(run(x), expected, rtol=0, atol=0, equal_nan=True)


def test_the_pieces_of_a_piece_have_a_name_of_their_own():
    text = "kernel f(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum(x[m, n] * x.clamp[m, n + 1] for n) }"
    launches = (LaunchSchedule(("y_value_part",), copies=(("n", 4),)),)
    schedule = Schedule(choices=(("chunks of dimension 1 of x", 4096),), launches=launches)
    code = kernel_source(
        [(Variants(read(text, "f.k").kernels["f"]), {"N": 65536}, Choice("triton", schedule))], "sm_90"
    )
    assert re.search(r"A block takes .*\bn_piece\b.*\bn_subpiece\b", code) and "n_piece_1" not in code


def test_windows_slide_over_rows_and_the_general_variant_calls_the_same_macros():
    source = """kernel f(x: f32[H, W]) -> (best: i64[]) {
        counts: i32[256] = 0
        forall i in 0..H, j in 0..W {
            v = sum(x.clamp[i + a, j + b] * (3 * a + b + 5) for a in -1..=1, b in -1..=1)
            if v > 9 {
                counts[i32(v) & 255] += 1
            }
        }
        above[b] = cumsum(counts[b], along=b, reverse=true)
        below[b] = cumsum(counts[b], along=b)
        best = argmax(below[b] * above[b + 1] for b in 0..255)
    }"""
    definition, backend = read(source, "f.k").kernels["f"], BACKENDS["tilelang"]
    tiles = (("j_piece", Shape(threads=64)),)
    window = LaunchSchedule(("counts.2",), copies=(("j", 4),), tables=True, tiles=tiles)
    [export] = exports_of([(Variants(definition), {}, Choice("tilelang", Schedule(launches=(window,))))], EMULATED_CARD)
    text, module = print_module([export], backend, "sm_90"), emulated_module([export], backend)
    planned, _, general = text.partition("def f_general")
    assert "x_row[j + 2]" in planned and planned.count("T.atomic_add(counts_table") == 1 and "x_row[2]" in general
    assert text.count("def _v_of(") == 1 and "_v_of(" in general and "_scan_in_warp(" in general
    assert "torch.zeros((256,)" in text and "_FAULTS" not in text
    for width, is_general in [(40, False), (13, True)]:
        x = torch.randint(9, (5, width), generator=torch.Generator().manual_seed(0)).float()
        torch.testing.assert_close(module.f(x), Kernel(definition, backend="reference")(x), rtol=0, atol=0)
        assert any("general" in name for name in module.launched) == is_general


def test_many_targets_of_one_assignment_are_wrapped():
    statement = f"{', '.join(f'earlier_carry_{at}' for at in range(9))} = tl.associative_scan((a, b), 0, _combine)"
    lines = wrap(statement, "")
    assert max(map(len, lines)) <= LINE_LENGTH and ast.dump(ast.parse("\n".join(lines))) == ast.dump(
        ast.parse(statement)
    )


def test_a_scans_last_position_is_named_after_its_tile():
    source = "kernel f(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = cumsum(x[m, n], along=n) }"
    printed_source, run = printed(
        source, "triton", Schedule(launches=(LaunchSchedule(tiles=(("n", Shape(1, 32, 4)),)),))
    )
    assert "== BLOCK_N - 1" in printed_source.definition
    assert torch.equal(run(torch.ones(3, N)), torch.ones(3, N).cumsum(1))
