"""Other forms of the functions whose last bits differ between versions of CUDA's math library.

Triton brings a version of its own, so reproducible results cannot use them.
"""

import math
from collections.abc import Sequence
from functools import reduce

from dslc.dtypes import F32, F64, I64
from dslc.lower.arithmetic import convert, reinterpret
from dslc.lower.names import Naming
from dslc.program.build import const, op
from dslc.program.expr import Expr, Op

_IN_F64 = ("acos", "asin", "atan", "erfinv", "expm1", "pow")  # where all versions agree
# Minimax fits, highest power first: of erf(x) / x - 1 in x * x below 1, and of log(erfc(x)) / x from 1 to 4.
_NEAR_ZERO = (7.853789e-05, -0.00080101733, 0.0051883254, -0.026853811, 0.112835854, -0.37612626, 0.12837917)
_TAIL = (-1.3961705e-05, 0.00035058442, -0.003757445, 0.024009999, -0.10653078, -0.6349696, -1.1286943)


def portable(naming: Naming, name: str, args: Sequence[Expr]) -> Expr | None:
    """None if the operation is the same in all versions."""
    dtype = args[0].dtype
    if name == "atan2":
        return convert(_angle(naming, *(convert(arg, F64) for arg in args)), dtype)
    if dtype == F32 and name in _IN_F64:
        return convert(Op(F64, name, tuple(convert(arg, F64) for arg in args)), F32)
    return _error_function(naming, *args) if (name, dtype) == ("erf", F32) else None


def _error_function(naming: Naming, x: Expr) -> Expr:
    """In f32, since a GELU would be bound by f64 arithmetic."""
    size = naming.hinted("size", op("min", op("abs", x), 4))
    near_zero = op("fma", _polynomial(_NEAR_ZERO, naming.hinted("square", op("mul", x, x))), x, x)
    tail = naming.hinted("tail", op("sub", 1, op("exp", op("mul", _polynomial(_TAIL, size), size))))
    return op("where", op("lt", size, 1), near_zero, op("where", op("lt", x, 0), op("neg", tail), tail))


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
