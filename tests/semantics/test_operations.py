"""Every operator and function on edge values, against PyTorch, NumPy and Python's integers."""

import math
import operator

import numpy as np
import pytest
import torch

from dslc.operations import IN_LANGUAGE
from semantics.common import INF, NAN, float_edges, integer_edges, pairs

FLOATS = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
INTEGERS = pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
COMPARISONS = {"<": torch.lt, "<=": torch.le, ">": torch.gt, ">=": torch.ge, "==": torch.eq, "!=": torch.ne}
ULPS = 8


def numpy(function, *tensors):
    """NumPy's answer, where PyTorch's vectorised one is not correctly rounded or overflows on the way."""
    with np.errstate(all="ignore"):
        return torch.from_numpy(function(*[tensor.numpy() for tensor in tensors]))


def python(function, a, b):
    """The answer in Python's integers, wrapped."""
    half = 1 << torch.iinfo(a.dtype).bits - 1
    return a.new_tensor(
        [(function(x, y) + half) % (2 * half) - half for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    )


@FLOATS
def test_float_arithmetic(dtype, expect):
    a, b = pairs(float_edges(dtype))
    expected = {"a + b": a + b, "a - b": a - b, "a * b": a * b, "a / b": a / b, "-a": -a, "a ** 2": a * a}
    expected |= {"a * b + a": a * b + a, "a - b * b": a - b * b, "a / 3": numpy(np.divide, a, torch.full_like(a, 3))}
    expected |= {f"{name}(a)": getattr(torch, name)(a) for name in ("abs", "floor", "ceil", "trunc", "round")}
    expected |= {"sqrt(a)": numpy(np.sqrt, a), "isnan(a)": a.isnan(), "isinf(a)": a.isinf()}
    expect(expected, a, b)


@FLOATS
def test_floats_obey_no_algebra(dtype, expect):
    a, b = pairs(float_edges(dtype))
    texts = ["a * 0", "0 * a", "a + 0", "0 - a", "a - a", "a / a", "(a + b) - b", "a - (a + b)", "(a * b) / b"]
    texts += ["(a + 1e20) - 1e20", "(a * 1e20) * 1e-20", "a * b + a * 3", "-(a - b)", "a + -0.0", "a * -1 - -a"]
    texts += ["a != a", "a == a", "a <= a", "a + 1 > a", "(a < b) | (a >= b)", "~(a < b)", "a * a >= 0"]
    expect({text: eval(text, {"a": a, "b": b}) for text in texts}, a, b)


@FLOATS
def test_float_comparisons_and_choices(dtype, expect):
    a, b = pairs(float_edges(dtype))
    expected = {f"a {symbol} b": compare(a, b) for symbol, compare in COMPARISONS.items()}
    expected |= {f"not a {symbol} b": ~compare(a, b) for symbol, compare in COMPARISONS.items()}
    expected |= {"0 <= a < b": (a >= 0) & (a < b), "where(a < b, a, b)": torch.where(a < b, a, b)}
    expected |= {"where(a == 0, -0.0, b)": torch.where(a == 0, -0.0, b)}
    expect(expected, a, b)


@FLOATS
def test_nan_wins_in_min_max_and_clamp(dtype, expect):
    a, b = pairs(float_edges(dtype))
    expected = {"min(a, b)": a.minimum(b), "max(a, b)": a.maximum(b), "max(a, 1, b)": a.clamp(min=1).maximum(b)}
    expected |= {"clamp(a, -1, 1)": a.clamp(-1, 1), "clamp(1, a, b)": torch.ones_like(a).clamp(a, b)}
    expected |= {"min(a, inf)": a, "max(a, nan)": torch.full_like(a, NAN)}
    expect(expected, a, b, signed_zeros=False)


@FLOATS
def test_float_floor_division(dtype, expect):
    a, b = pairs(float_edges(dtype))
    expect({"a // b": numpy(np.floor_divide, a, b), "a % b": numpy(np.remainder, a, b)}, a, b)


@FLOATS
def test_fma_rounds_once(dtype, expect):
    step = 2.0 ** -(12 if dtype == torch.float32 else 27)
    a = torch.tensor([1 + step, 1 - step / 2, INF, 2], dtype=dtype)
    rest = torch.tensor([step**2, step**2 / 4, NAN, 0], dtype=dtype)
    expect({"fma(a, a, b)": rest, "a * a + b": rest * 0}, a, -a * a)


@FLOATS
def test_constants_keep_their_bits(dtype, expect):
    info, one = torch.finfo(dtype), torch.ones(3, dtype=dtype)
    numbers = [0.1, 1 / 3, -0.0, 16777217.0, info.max, info.smallest_normal, info.smallest_normal * info.eps, INF, -INF]
    expected = {f"a * {number!r}": one * number for number in numbers}
    expect(expected | {"a * pi": one * math.pi, "a * nan": one * NAN, "a * largest(f16)": one * 65504}, one)


@FLOATS
def test_library_functions_are_within_a_few_ulp(dtype, evaluate):
    edges, sweep = pairs(float_edges(dtype)), torch.linspace(-20, 20, 401, dtype=dtype)
    a, b = torch.cat([edges[0], sweep]), torch.cat([edges[1], sweep.roll(77) / 4])
    expected = {"a ** b": numpy(np.power, a.double(), b.double()), "a ** -3": numpy(lambda x: x**-3.0, a.double())}
    for row in IN_LANGUAGE.values():
        if not row.exact and not row.symbol:
            text = f"{row.name}({', '.join('ab'[: row.arity])})"
            expected[text] = getattr(torch, row.torch)(*(a.double(), b.double())[: row.arity])
    info = torch.finfo(dtype)
    for text, actual in evaluate(dict.fromkeys(expected, dtype), a, b).items():
        tolerances = {"rtol": ULPS * info.eps, "atol": ULPS * info.eps * info.smallest_normal}
        if text.startswith("sigmoid"):
            tolerances["atol"] = info.smallest_normal  # 1 / (1 + exp(-a)) overflows to 0 a little early
        if text.startswith("lgamma"):  # near its zeros below 0, the rules allow an error that is not relative
            near = (a < 0) & ((actual.cpu() - expected[text]).abs() <= ULPS * info.eps)
            actual = torch.where(near, expected[text].to(dtype), actual.cpu())
        message = lambda details, text=text: f"{text}: {details}"  # noqa: E731
        torch.testing.assert_close(actual.cpu(), expected[text].to(dtype), equal_nan=True, msg=message, **tolerances)


@INTEGERS
def test_integers_wrap(dtype, expect):
    a, b = pairs(integer_edges(dtype))
    texts = ["a + b", "a - b", "a * b", "-a", "a ** 3", "a ** 0", "a & b", "a | b", "a ^ b", "~a"]
    texts += ["a + 1 > a", "a * 2 < 0", "a - b < 0", "-a < 0", "a + b < a", "a * a >= 0"]
    expected = {text: eval(text, {"a": a, "b": b}) for text in texts}
    expected |= {f"a {symbol} b": compare(a, b) for symbol, compare in COMPARISONS.items()}
    expected |= {"abs(a)": a.abs(), "abs(a) < 0": a.abs() < 0, "min(a, b)": a.minimum(b), "max(a, b)": a.maximum(b)}
    expected |= {"clamp(a, -3, 7)": a.clamp(-3, 7), "a / b": a.float() / b.float(), "a * 0.5": a.float() * 0.5}
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    expect(expected | {f"max(a, {low})": a, f"a < {high}": a < high, f"a + {high}": a + high}, a, b)


@INTEGERS
def test_integer_division_floors(dtype, expect):
    a, b = pairs(integer_edges(dtype))
    expected = {}
    for symbol, divide in (("//", operator.floordiv), ("%", operator.mod)):

        def total(x, y, divide=divide):
            return divide(x, y) if y else 0

        expected[f"a {symbol} b"] = python(total, a, b)
        expected[f"(a * 4) {symbol} 2"] = python(total, a * 4, torch.full_like(a, 2))
        expected |= {f"a {symbol} {n}": python(total, a, torch.full_like(a, n)) for n in (1, -1, 8, -8, 7, -7)}
    expect(expected, a, b)


@INTEGERS
def test_shifts_by_any_count(dtype, expect):
    a, b = pairs(integer_edges(dtype))
    bits = torch.iinfo(dtype).bits

    def left(x, count):
        return x << count if 0 <= count < bits else 0

    def right(x, count):
        return x >> (count if 0 <= count < bits else bits)

    expected = {"a << b": python(left, a, b), "a >> b": python(right, a, b), "(a << 1) >> 1": (a << 1) >> 1}
    expected |= {"a << (i64(b) << 32)": python(left, a, b.long() << 32), "i64(a) >> 40": a.long() >> 40}
    for count in (0, 1, bits - 1, bits, -1):
        expected |= {f"a << {count}": python(left, a, a * 0 + count), f"a >> {count}": python(right, a, a * 0 + count)}
    expect(expected, a, b)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16], ids=str)
def test_narrow_integers_widen(dtype, expect):
    narrow = pairs(integer_edges(dtype))
    a, b = (each.int() for each in narrow)
    expected = {text: eval(text, {"a": a, "b": b}) for text in ("a + b", "a * b", "-a", "~a", "a << 8", "a - b < 0")}
    expect(expected | {"abs(a)": a.abs(), "a - b": narrow[0] - narrow[1]}, *narrow)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_narrow_floats_widen(dtype, expect):
    narrow = [each.to(dtype) for each in pairs(float_edges(torch.float32))]
    a, b = (each.float() for each in narrow)
    expected = {text: eval(text, {"a": a, "b": b}) for text in ("a + b", "a * b + a", "a / b", "-a", "a < b")}
    expected |= {"isnan(a)": a.isnan(), "where(a < b, a, b)": torch.where(a < b, a, b).to(dtype)}
    expect(expected, *narrow)


def test_bools(expect):
    a, b = pairs(torch.tensor([False, True]))
    expected = {
        "a and b": a & b,
        "a or b": a | b,
        "not a": ~a,
        "a & b": a & b,
        "a | b": a | b,
        "a ^ b": a ^ b,
        "~a": ~a,
    }
    expected |= {"a == b": a == b, "a < b": a < b, "where(a, b, true)": ~a | b, "(a == b) ^ (a != b)": a | ~a}
    expected |= {"a + b": a.int() + b.int(), "a - b": a.int() - b.int(), "-a": -a.int(), "a * 2.5": a * 2.5}
    expect(expected, a, b)


def test_mixed_operands_take_the_wider_type(expect):
    a, b = torch.tensor([2**31 - 1, -(2**31), 16777217], dtype=torch.int32), torch.tensor([1, -1, 2**40])
    c = torch.tensor([0.1, 0.2, 0.0])
    expected = {"a + b": a.long() + b, "a + c": (a.float() + c).double(), "b * c": (b.float() * c).double()}
    expect(expected | {"f64(a) + c": a.double() + c.double(), "a * i": a * torch.arange(3)}, a, b, c)


def test_scalars_arrive_whole(build):
    text = """kernel k(a: i32, b: i64, c: f32, d: f64, e: bool) -> (p: i32[], q: i64[], r: f32[], s: f64[], t: bool[]) {
        p = a + 1; q = b * 2; r = c * 0; s = d / 3; t = not e
    }"""
    kernel = build(text)
    assert [each.item() for each in kernel(2**31 - 1, 2**40 + 1, 1.0, 0.1, True)] == [
        -(2**31),
        2**41 + 2,
        0,
        0.1 / 3,
        False,
    ]
    p, q, r, s, t = (each.item() for each in kernel(1, 2**62, INF, 1e-320, False))
    assert (p, q, math.isnan(r), s, t) == (2, -(2**63), True, 1e-320 / 3, True)


def test_a_signalling_nan_to_the_power_of_zero_is_one(expect):
    nan = torch.tensor([0x7FF0000000000001]).view(torch.float64)
    bases, powers = torch.cat([nan, torch.ones(1)]), torch.cat([torch.zeros(1), nan])
    expect({"a ** b": torch.ones(2, dtype=torch.float64)}, bases, powers)
