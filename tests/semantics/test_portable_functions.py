"""With `reproducible=True`, the math library's functions have the same bits on both backends."""

import math
import re

import pytest
import torch

import dslc
from dslc.backends import BACKENDS
from dslc.operations import IN_LANGUAGE, OPERATIONS
from semantics.common import assert_same

INEXACT = {name: OPERATIONS[name] for name in IN_LANGUAGE if not OPERATIONS[name].exact}
REPLACED = ["erf", "erfinv", "expm1", "asin", "acos", "atan", "atan2", "pow"]
TYPES = {"f32": torch.float32, "f64": torch.float64}
SPECIAL = [0, 1e-42, 1e-20, 0.5, 1, 2, 3, 4, 100, 3e38, math.inf, math.nan]


def table(names, dtype, a="a[i]", b="b[i]"):
    def call(name):
        return f"{a} ** {b}" if name == "pow" else f"{name}({a}{f', {b}' * (INEXACT[name].arity - 1)})"

    outputs = ", ".join(f"y_{name}: {dtype}[N]" for name in names)
    body = "\n".join(f"y_{name}[i in 0..N] = {call(name)}" for name in names)
    return f"kernel k(a: {dtype}[N], b: {dtype}[N]) -> ({outputs}) {{\n{body}\n}}"


def operands(count, dtype):
    """All pairs of special values, and then numbers of many sizes."""
    special = torch.tensor([*SPECIAL, *(-float(each) for each in SPECIAL)], dtype=dtype)
    normal, powers = torch.randn(2, 2, count, dtype=dtype, generator=torch.Generator().manual_seed(0))
    return torch.cat([torch.cartesian_prod(special, special).T, normal * 2, normal * (powers * 8).exp()], 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_replacements_agree_with_pytorch(dtype, build):
    a, b = operands(2000, TYPES[dtype])
    limit = 4 * torch.finfo(a.dtype).eps
    for name, result in zip(REPLACED, build(table(REPLACED, dtype), reproducible=True)(a, b), strict=True):
        expected = getattr(torch, name)(*[a.double(), b.double()][: INEXACT[name].arity]).to(a.dtype)
        torch.testing.assert_close(result.cpu(), expected, rtol=limit, atol=3e-45, equal_nan=True, msg=name)
        assert torch.equal(result.cpu()[expected == 0].signbit(), expected[expected == 0].signbit()), name


def test_both_backends_have_the_same_coefficients():
    def coefficients(backend):
        ptx = dslc.compile(table(INEXACT, "f32"), backend=backend, reproducible=True).emit("ptx", defines={"N": 1})
        # Without their signs, which compilers move.
        return {number.upper() for number in re.findall(r"\b0[fd]\w(\w{7}|\w{15})\b", ptx) if "0000" not in number}

    first, second = map(coefficients, BACKENDS)
    assert len(first) > 100 and first == second


@pytest.mark.parametrize("dtype", TYPES)
def test_a_constant_operand_gives_the_bits_of_one_from_memory(dtype, build):
    a, b = torch.tensor([[0.8], [2.3]], dtype=TYPES[dtype])
    texts = table(INEXACT, dtype), table(INEXACT, dtype, f"{dtype}(0.8)", f"{dtype}(2.3)")
    for name, loaded, known in zip(INEXACT, *(build(text, reproducible=True)(a, b) for text in texts), strict=True):
        assert_same(known, loaded.cpu(), name)


def test_no_compiler_works_out_a_function_of_a_constant(backend):
    text = "kernel k(x: f32[]) -> (y: f32[]) { y[] = x[] * log(f32(80)) }"
    assert "fma.rn.f32" in dslc.compile(text, backend=backend, reproducible=True).emit("ptx")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", TYPES)
def test_both_backends_give_the_same_bits(dtype):
    a, b = operands(1 << 20, TYPES[dtype]).cuda()
    results = (dslc.compile(table(INEXACT, dtype), backend=each, reproducible=True)(a, b) for each in BACKENDS)
    for name, first, second in zip(INEXACT, *results, strict=True):
        assert_same(first, second.cpu(), name)
