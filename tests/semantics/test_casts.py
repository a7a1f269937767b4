"""Casts between all dtypes: every 8- and 16-bit pattern, and the wide values at which rounding turns."""

import math

import numpy as np
import pytest
import torch

from dslc.dtypes import DTYPES
from semantics.common import INF, NAN, assert_same, float_edges, integer_edges, torch_type

NAMES = [dtype.name for dtype in DTYPES]
NARROW_FLOATS = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bfloat16]
SAME_WIDTH = [["i8", "u8", "f8e4m3", "f8e5m2"], ["i16", "f16", "bf16"], ["i32", "f32"], ["i64", "f64"]]


def every_pattern(dtype):
    integer = torch.int8 if dtype.itemsize == 1 else torch.int16
    return torch.arange(256**dtype.itemsize).to(integer).view(dtype)


def with_neighbours(values):
    return torch.cat([values, values.nextafter(values.new_tensor(INF)), values.nextafter(values.new_tensor(-INF))])


def ties(dtype):
    """The midpoints of neighbouring values, and the one past the greatest. Of 16-bit types, a spread of them."""
    values = every_pattern(dtype).double()
    values = values[values.isfinite() & (values >= 0)].unique()
    middles = torch.cat([values[:-1] + values[1:], 3 * values[-1:] - values[-2:-1]]) / 2
    middles = middles if len(middles) < 256 else torch.cat([middles[:40], middles[::61], middles[-40:]])
    return torch.cat([middles, -middles])


def float_inputs(dtype):
    limits = [
        sign * 2.0**bits + step for bits in (0, 7, 8, 15, 31, 32, 63, 64) for sign in (1, -1) for step in (-1, -0.5, 0)
    ]
    f32_ties = [1 + 2.0**-24, 1 + 3 * 2.0**-24, 2.0**-150, 3 * 2.0**-150, 2.0**128 - 2.0**103]
    values = torch.cat([*map(ties, NARROW_FLOATS), torch.tensor(limits + f32_ties, dtype=torch.float64)])
    return torch.cat([with_neighbours(values.to(dtype)), float_edges(dtype)])


def integer_inputs(dtype):
    """Beside ties of each float type. Just above a tie of f32, rounding through f64 would go wrong."""
    bits = torch.iinfo(dtype).bits
    halves = [(1 << top) + odd * (1 << top - kept) for top in range(bits - 1) for kept in (3, 4, 8, 11, 24, 53)
              for odd in (1, 3) if top > kept]  # fmt: skip
    values = [
        sign * (half + step)
        for half in [*halves, 128, 256, 464, 61440, 65520]
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]
    return torch.cat([torch.tensor(values, dtype=dtype), integer_edges(dtype)])


def inputs(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True, True])
    if dtype.itemsize < 4:
        return every_pattern(dtype)
    return float_inputs(dtype) if dtype.is_floating_point else integer_inputs(dtype)


def converted(values, dtype):
    """PyTorch's cast, with what it leaves open or has changed between versions spelled out."""
    if dtype == torch.bool:
        return values.double() != 0
    if values.is_floating_point() and not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        numbers = values.double().tolist()
        return torch.tensor(
            [0 if math.isnan(x) else int(min(max(x, info.min), info.max)) for x in numbers], dtype=dtype
        )
    if dtype in NARROW_FLOATS:
        values = values.float()
    return values.clamp(-448, 448).to(dtype) if dtype == torch.float8_e4m3fn else values.to(dtype)


@pytest.mark.parametrize("source", NAMES)
def test_to_every_dtype(source, expect):
    values = inputs(torch_type(source))
    expect({f"{target}(a)": converted(values, torch_type(target)) for target in NAMES}, values)


@pytest.mark.parametrize("target", ["f8e4m3", "f8e5m2", "f16", "bf16"])
def test_one_at_a_time_rounds_as_packed_does(target, build, device):
    """A strided tensor and a scalar take other instructions than an aligned vector."""
    values = float_inputs(torch.float32)
    kernel = build(f"kernel k(x: f32[N], s: f32) -> (y: {target}[N], z: {target}[]) {{ y[i] = x[i]; z = s }}")
    strided = values.to(device).repeat_interleave(2)[1::2]
    for scalar in (1.0625001, 61440.0, -INF, NAN):
        y, z = kernel(strided if scalar > 1000 else strided[:5], scalar)
        assert_same(y, converted(values[: len(y)], y.dtype))
        assert_same(z, converted(torch.tensor(scalar), z.dtype))


def test_no_rounding_is_optimised_away(expect):
    values = float_inputs(torch.float32)
    there_and_back = {
        f"f32({name}(a))": converted(converted(values, torch_type(name)), torch.float32)
        for name in NAMES
        if name not in ("f32", "f64")
    }
    chained = {"f16(bf16(a))": values.bfloat16().half(), "bf16(a) * 3": values.bfloat16().float() * 3}
    expect(there_and_back | chained, values)


def test_no_wrap_is_optimised_away(expect):
    values = integer_inputs(torch.int64)
    narrow = {name: values.to(torch_type(name)) for name in ("i8", "u8", "i16", "i32")}
    expected = {f"i64({name}(a))": tensor.long() for name, tensor in narrow.items()}
    expected |= {f"{name}(a) < 0": tensor < 0 for name, tensor in narrow.items()}
    expect(expected | {"i8(i + 100) < 0": (torch.arange(len(values)) + 100).to(torch.int8) < 0}, values)


def test_a_declared_tensor_rounds_and_an_undeclared_one_does_not(build):
    text = """kernel k(x: f32[N]) -> (y: bf16[N], reread: f32[N], declared: f32[N], plain: f32[N]) {
        y[i] = x[i] * 3
        reread[i] = y[i]
        t: f16[N]
        t[i] = x[i] * 3
        declared[i] = t[i]
        u[i] = x[i] * 3
        plain[i] = u[i]
    }"""
    x = torch.linspace(-5, 5, 301)
    expected = [(x * 3).bfloat16(), (x * 3).bfloat16().float(), (x * 3).half().float(), x * 3]
    for actual, wanted in zip(build(text)(x), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("names", SAME_WIDTH, ids=lambda names: names[0])
def test_bitcasts_keep_every_bit(names, evaluate):
    """NaN payloads too, which a conversion on the way would change."""
    integer = torch_type(names[0])
    noise = np.random.default_rng(0).integers(0, 256, 4096, dtype=np.uint8)
    bits = (
        every_pattern(integer)
        if integer.itemsize < 4
        else torch.cat([integer_edges(integer), torch.from_numpy(noise).view(integer)])
    )
    types = {f"bitcast(a, {name})": torch_type(name) for name in names[1:]}
    types |= {f"bitcast(b, {name})": torch_type(name) for name in names[:-1]}
    types |= {f"bitcast(bitcast(a, {names[-1]}), {names[0]})": integer, "where(a > 0, b, b)": torch_type(names[-1])}
    for text, actual in evaluate(types, bits, bits.view(torch_type(names[-1]))).items():
        assert_same(actual.view(integer), bits, text)


@pytest.mark.parametrize("target", ["f8e4m3", "f8e5m2"])
def test_arithmetic_on_the_bits_of_a_fresh_fp8(target, expect):
    """Two elements a thread is where ptxas has read a converted byte too early."""
    values = float_inputs(torch.float32)
    values = values[~values.isnan()][:1362]
    bits = converted(values, torch_type(target)).view(torch.int8)
    expect({f"i8(bitcast({target}(a), i8) + 1)": bits + 1}, values)
