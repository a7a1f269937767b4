"""The math library's functions, with the same bits under every compiler.

Triton brings its own version of the library, in which some functions differ. And a compiler that knows an operand
works the function out itself, with other last bits than the card.
"""

import math
from collections.abc import Sequence
from functools import reduce

from dslc.dtypes import F32, F64, I64, INTEGER_OF_SIZE
from dslc.lower.arithmetic import convert, float_operation, reinterpret
from dslc.lower.builder import Builder
from dslc.lower.names import Naming
from dslc.program.build import const, op
from dslc.program.expr import Argument, Expr, Index, Op, Read, Var, summarizer

_IN_F64 = ("acos", "asin", "atan", "erfinv", "expm1", "pow")  # where all versions agree
# Minimax fits, highest power first: of erf(x) / x - 1 in x * x below 1, and of log(erfc(x)) / x from 1 to 4.
_NEAR_ZERO = (7.853789e-05, -0.00080101733, 0.0051883254, -0.026853811, 0.112835854, -0.37612626, 0.12837917)
_TAIL = (-1.3961705e-05, 0.00035058442, -0.003757445, 0.024009999, -0.10653078, -0.6349696, -1.1286943)


def portable(builder: Builder, node: Op, operands: Sequence[Expr], *, sees_parameters: bool) -> Expr:
    """A Combiner's function does not see the kernel's parameters, and so cannot hide its constants."""
    pairs = zip(node.args, operands, strict=True)
    args = [_hidden(builder, value) if sees_parameters and _may_be_known(source) else value for source, value in pairs]
    name, dtype = node.name, args[0].dtype
    if name == "atan2":
        return convert(_angle(builder, *(convert(arg, F64) for arg in args)), dtype)
    if dtype == F32 and name in _IN_F64:
        return convert(Op(F64, name, tuple(convert(arg, F64) for arg in args)), F32)
    return _error_function(builder, *args) if (name, dtype) == ("erf", F32) else float_operation(name, args)


@summarizer
def _may_be_known(node: Expr, below: list[bool]) -> bool:
    """To a compiler that has unrolled the loops."""
    if isinstance(node, Op) and node.name == "where":
        return any(below[1:])
    return isinstance(node, Index) or (not isinstance(node, Read | Var | Argument) and all(below))


def _hidden(builder: Builder, value: Expr) -> Expr:
    bits = reinterpret(value, INTEGER_OF_SIZE[value.dtype.size])
    return builder.labelled(
        "hidden", reinterpret(op("xor", bits, convert(builder.unknown_zero(), bits.dtype)), value.dtype)
    )


def _error_function(naming: Naming, x: Expr) -> Expr:
    """In f32, since a GELU would be bound by f64 arithmetic."""
    size = naming.hinted("size", op("min", op("abs", x), 4))
    gain = naming.labelled("gain", _polynomial(_NEAR_ZERO, naming.hinted("square", op("mul", x, x))))
    decay = naming.labelled("decay", _polynomial(_TAIL, size))
    tail = naming.hinted("tail", op("sub", 1, op("exp", op("mul", decay, size))))
    signed_tail = op("where", op("lt", x, 0), op("neg", tail), tail)
    return naming.hinted("erf", op("where", op("lt", size, 1), op("fma", gain, x, x), signed_tail))


def _polynomial(coefficients: Sequence[float], x: Expr) -> Expr:
    first: Expr = const(coefficients[0], F32)
    return reduce(lambda total, coefficient: op("fma", total, x, coefficient), coefficients[1:], first)


def _angle(naming: Naming, y: Expr, x: Expr) -> Expr:
    def has_sign(value: Expr) -> Expr:
        return op("lt", reinterpret(value, I64), 0)

    rise, run = naming.hinted("rise", op("abs", y)), naming.hinted("run", op("abs", x))
    # Two zeros and two infinities have no quotient.
    slope = op("where", op("eq", rise, run), op("where", op("eq", run, 0), run, 1), op("div", rise, run))
    acute = naming.hinted("acute", op("atan", slope))
    angle = naming.hinted("angle", op("where", has_sign(x), op("sub", math.pi, acute), acute))
    return op("where", has_sign(y), op("neg", angle), angle)
