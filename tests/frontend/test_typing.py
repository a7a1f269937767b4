"""The types that expressions get, and the values of those that the checker expands or folds."""

import math

import pytest
import torch

from dslc.check import read
from dslc.dtypes import DTYPES
from dslc.program.expr import Const
from dslc.reference import run

TENSORS = ", ".join(f"x_{dtype}: {dtype}[N]" for dtype in DTYPES)


def statement_of(expression):
    """`$bf16` in the expression stands for an element of a bf16 tensor."""
    for dtype in DTYPES:
        expression = expression.replace(f"${dtype}", f"x_{dtype}[i]")
    source = f"kernel k[G = 4]({TENSORS}, s: f16) {{ tenth = 0.1; t[i in 0..N] = {expression} }}"
    return read(source, "k.k").kernels["k"].program({"G": 4}).statements[0]


TYPES = {
    "bf16": ["$bf16", "bf16($f64)", "where($bool, $bf16, $bf16)", "bitcast($i16, bf16)", "x_bf16.fill(-inf)[i]"],
    "f16": ["s", "largest(f16)", "float16(1)"],
    "f32": [
        *["$bf16 + $bf16", "-$f8e4m3", "+$f16", "$i64 * $f16", "$i64 + 0.5", "$i32 / $i64", "1.5", "pi", "1 / 2"],
        *["sqrt($i64)", "$i32 ** 0.5", "where($bool, 1, 0.5)", "mean(x_u8[j] for j)", "max(x_bf16[j] for j)"],
        *["logsumexp(x_i32[j] for j)", "cumsum($f16, along=i)", "linrec(1, $i32, along=i)", "2 ** -1"],
        *["x_bf16.fill(0.1)[i]", "x_f8e4m3.fill(-inf)[i]", "x_i32.fill(-inf)[i]"],
    ],
    "f64": ["$f64 * 0.1", "$f32 + $f64", "$f64 * tenth", "exp($f64)", "clamp($f32, 0, $f64)", "$i64 / $f64"],
    "i32": [
        *["$u8 + $u8", "$bool + $bool", "-$bool", "~$i8", "$i16 * 1000", "$bool & 1", "$i32 << $i64", "1 << $i8"],
        *["$i32 & 0xffffffff", "$u8 ** 3", "abs($i8)", "floor($i16)", "cummax($u8, along=i)", "x_u8.fill(-1)[i]"],
    ],
    "i64": [
        *["1", "i", "N", "G", "$i32 + i", "$i32 * G", "$i64 >> $i32", "where($bool, 1, 0)", "sum(x_bool[j] for j)"],
        *["prod(x_i8[j] for j)", "argmin(x_f16[j] for j)", "cumsum($bool, along=i)", "7 // 2"],
    ],
    "bool": [
        *["true", "$bool & $bool", "~$bool", "$bool ^ true", "0 < $f32 <= 1", "not $i32", "$u8 and $bool"],
        *["isnan($i32)", "any(x_f32[j] for j)", "1 < 2", "where($bool, $bool, false)"],
    ],
}


@pytest.mark.parametrize(("dtype", "expression"), [(dtype, e) for dtype, rows in TYPES.items() for e in rows])
def test_type(dtype, expression):
    assert statement_of(expression).tensor.dtype.name == dtype


@pytest.mark.parametrize(
    "expression",
    [
        *["1e-6", ".5", "1.", "0xff", "1_000", "0o17", "0b101", "1E3", "-7 // 2", "7 % -2", "-2 ** 2", "2 ** 3 ** 2"],
        *["1 + 2 * 3 << 1 & 12 | 1 ^ 8", "~5", "10 ** 30 // 10 ** 20", "2 ** -2", "1 < 2 < 2", "not 1 == 2"],
    ],
)
def test_literals_are_pythons(expression):
    value = statement_of(expression).value
    expected = eval(expression)
    assert isinstance(value, Const)
    assert value.value == (torch.tensor(expected).item() if isinstance(expected, float) else expected)
    assert type(value.value) is type(expected)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("f64(0.1)", 0.1),
        ("f64(1) * tenth", 0.1),
        ("f64(1) * pi", math.pi),
        ("i32(0) + 0xffffffff", -1),
        ("i32(-1) & (0xff << 24)", -(2**24)),
        ("0xffffffffffffffff", -1),
        ("u8(300)", 44),
        ("G // 0", 0),
        ("G ** 3", 64),
        ("largest(f8e4m3)", 448),
    ],
)
def test_folded_value(expression, expected):
    assert statement_of(expression).value.value == expected


def evaluate(body, x, dtype):
    names = {dtype.torch_name: dtype.name for dtype in DTYPES}
    into, out = (names[str(of).removeprefix("torch.")] for of in (x.dtype, dtype))
    program = read(f"kernel k(x: {into}[N]) -> (y: {out}[N]) {{ {body} }}", "k.k").kernels["k"].program({})
    y = torch.empty(len(x), dtype=dtype)
    run(program, {"x": x, "y": y}, {"N": len(x)})
    return y


@pytest.mark.parametrize(
    ("dtype", "fill", "value"),
    [(torch.bfloat16, "0.1", 0.1), (torch.float8_e4m3fn, "-inf", -math.inf), (torch.uint8, "-1", -1)],
)
def test_a_fill_is_not_rounded(dtype, fill, value):
    x = torch.tensor([1, 2, 3]).to(dtype)
    assert evaluate(f"y[i] = x.fill({fill})[i - 1]", x, torch.float32).equal(torch.tensor([value, 1.0, 2.0]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, 13, 40])
def test_integer_powers_wrap(exponent):
    x = torch.tensor([-3, 0, 2, 7], dtype=torch.int32)
    assert evaluate(f"y[i] = x[i] ** {exponent}", x, torch.int32).equal(x**exponent)


def test_the_mean_of_integers_is_summed_exactly():
    x = torch.tensor([2**40, 3, -(2**40)])
    assert evaluate("y[i] = mean(x[j] for j)", x, torch.float32).equal(x.double().mean().float().expand(3))


@pytest.mark.parametrize("store", ["t[i] = t[i] + 0.001", "t[i] += 0.001"])
def test_only_a_declared_temporary_rounds(store):
    x = torch.tensor([1, 2, 3], dtype=torch.bfloat16)
    body = f"t[i] = x[i]; {store}; y[i] = t[i]"
    assert evaluate(body, x, torch.float32).equal(x.float() + 0.001)
    assert evaluate(f"t: bf16[N]; {body}", x, torch.float32).equal((x + 0.001).float())
