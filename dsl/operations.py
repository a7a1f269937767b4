"""The one table of scalar operations. It drives typing, the reference, derivatives, lowering and both printers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

# From the result's gradient `g`, the result `y` and the operands, each a `Term`, to the operands' gradients.
Derivative = Callable[..., tuple[Any, ...]]

_DIGAMMA_STEPS = 8
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


class Typing(Enum):
    """The types of an operation's operands in a Program, where every cast is explicit."""

    NUMERIC = auto()  # one of i32, i64, f32, f64 throughout, the result too
    FLOAT = auto()  # f32 or f64 throughout
    BITWISE = auto()  # bool, i32 or i64 throughout
    SHIFT = auto()  # each operand i32 or i64; the result has the left one's type
    COMPARISON = auto()  # as NUMERIC, but the result is bool
    PREDICATE = auto()  # as FLOAT, but the result is bool
    SELECT = auto()  # a bool, then two operands of the result's type, which may be any
    CONVERSION = auto()  # any type to any other


@dataclass(frozen=True)
class Operation:
    name: str
    arity: int
    typing: Typing
    symbol: str = ""  # the operator that spells it; without one it is called by name
    torch: str = ""  # the torch function with the same meaning, if there is one
    libdevice: str = ""  # the function of CUDA's math library with the same meaning, by its f64 name
    ptx: str = ""  # for an estimate that only the compiler itself uses: the instruction, in f32
    exact: bool = True  # gives the same bits on every backend
    cost: int = 1  # roughly, instructions in f32
    derivative: Derivative | None = None  # on floats


def _library(name: str, cost: int, derivative: Derivative, arity: int = 1) -> Operation:
    return Operation(name, arity, Typing.FLOAT, "", name, name, exact=False, cost=cost, derivative=derivative)


def _rounding(name: str, libdevice: str = "") -> Operation:
    return Operation(name, 1, Typing.FLOAT, torch=name, libdevice=libdevice or name)


def _extreme(loses: str) -> Derivative:
    def derivative(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
        share = a.op("eq", b).op("where", g * 0.5, g)
        return share.only(~a.op(loses, b)), share.only(~b.op(loses, a))

    return derivative


def _product(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    return (g * 2 * a, None) if a == b else (g * b, g * a)


def _power(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    is_flat = a.op("eq", 0).op("and", b.op("ge", 0))
    return (g * b * a.op("pow", b - 1)).only(b.op("ne", 0)), (g * y * a.op("log")).only(~is_flat)


def _remainder(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    return g, -g * a.op("floordiv", b)


def _absolute(g: Any, y: Any, a: Any) -> tuple[Any, ...]:
    return (a.op("lt", 0).op("where", -g, g).only(y.op("gt", 0)),)


def _angle(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, ...]:
    scaled = g / (a * a + b * b)
    return scaled * b, -scaled * a


def _error_function(g: Any, y: Any, a: Any) -> tuple[Any, ...]:
    return (g * (-a * a).op("exp") * (2 / math.sqrt(math.pi)),)


def _digamma(a: Any) -> Any:
    """By reflection to 0.5 or more, eight steps of its recurrence, and its asymptotic series."""
    reflected = a.op("lt", 0.5)
    start = reflected.op("where", 1 - a, a)
    far = start + _DIGAMMA_STEPS
    square = 1 / (far * far)
    series = square * _DIGAMMA_SERIES[-1]
    for coefficient in _DIGAMMA_SERIES[-2::-1]:
        series = (series + coefficient) * square
    result = far.op("log") - 0.5 / far - series
    for step in range(_DIGAMMA_STEPS):
        result = result - 1 / (start + step)
    return reflected.op("where", result - math.pi / ((a - a.op("round")) * math.pi).op("tan"), result)


def _estimate(name: str, torch: str, instruction: str) -> Operation:
    """Good to about one unit in the last place. A subnormal operand or result counts as 0."""
    return Operation(f"rough_{name}", 1, Typing.FLOAT, torch=torch, ptx=f"{instruction}.approx.ftz.f32", exact=False)


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("add", 2, Typing.NUMERIC, "+", "add", derivative=lambda g, y, a, b: (g, g)),
        Operation("sub", 2, Typing.NUMERIC, "-", "sub", derivative=lambda g, y, a, b: (g, -g)),
        Operation("mul", 2, Typing.NUMERIC, "*", "mul", derivative=_product),
        Operation("neg", 1, Typing.NUMERIC, "-", "neg", derivative=lambda g, y, a: (-g,)),
        Operation("div", 2, Typing.FLOAT, "/", "div", cost=10, derivative=lambda g, y, a, b: (g / b, -(g / b) * y)),
        Operation("floordiv", 2, Typing.NUMERIC, "//", cost=10),
        Operation("mod", 2, Typing.NUMERIC, "%", cost=10, derivative=_remainder),
        Operation("pow", 2, Typing.FLOAT, "**", "pow", "pow", exact=False, cost=60, derivative=_power),
        Operation("and", 2, Typing.BITWISE, "&", "bitwise_and"),
        Operation("or", 2, Typing.BITWISE, "|", "bitwise_or"),
        Operation("xor", 2, Typing.BITWISE, "^", "bitwise_xor"),
        Operation("not", 1, Typing.BITWISE, "~", "bitwise_not"),
        Operation("shl", 2, Typing.SHIFT, "<<"),
        Operation("shr", 2, Typing.SHIFT, ">>"),
        Operation("lt", 2, Typing.COMPARISON, "<", "lt"),
        Operation("le", 2, Typing.COMPARISON, "<=", "le"),
        Operation("gt", 2, Typing.COMPARISON, ">", "gt"),
        Operation("ge", 2, Typing.COMPARISON, ">=", "ge"),
        Operation("eq", 2, Typing.COMPARISON, "==", "eq"),
        Operation("ne", 2, Typing.COMPARISON, "!=", "ne"),
        Operation("abs", 1, Typing.NUMERIC, torch="abs", derivative=_absolute),
        Operation("min", 2, Typing.NUMERIC, torch="minimum", derivative=_extreme("gt")),
        Operation("max", 2, Typing.NUMERIC, torch="maximum", derivative=_extreme("lt")),
        Operation("where", 3, Typing.SELECT, derivative=lambda g, y, c, a, b: (None, g.only(c), g.only(~c))),
        Operation("fma", 3, Typing.FLOAT, derivative=lambda g, y, a, b, c: (g * b, g * a, g)),
        Operation("sqrt", 1, Typing.FLOAT, torch="sqrt", cost=10, derivative=lambda g, y, a: (g * 0.5 / y,)),
        Operation(
            "sigmoid",
            1,
            Typing.FLOAT,
            torch="sigmoid",
            exact=False,
            cost=20,
            derivative=lambda g, y, a: (g * y * (1 - y),),
        ),
        Operation("isnan", 1, Typing.PREDICATE, torch="isnan"),
        Operation("isinf", 1, Typing.PREDICATE, torch="isinf"),
        Operation("cast", 1, Typing.CONVERSION, derivative=lambda g, y, a: (g,)),
        Operation("bitcast", 1, Typing.CONVERSION, cost=0),
        _rounding("floor"),
        _rounding("ceil"),
        _rounding("trunc"),
        _rounding("round", libdevice="rint"),
        _library("rsqrt", 4, lambda g, y, a: (g * y * y * y * -0.5,)),
        _library("exp", 8, lambda g, y, a: (g * y,)),
        _library("exp2", 4, lambda g, y, a: (g * y * math.log(2),)),
        _library("expm1", 20, lambda g, y, a: (g * (y + 1),)),
        _library("log", 20, lambda g, y, a: (g / a,)),
        _library("log2", 20, lambda g, y, a: (g / (a * math.log(2)),)),
        _library("log1p", 25, lambda g, y, a: (g / (a + 1),)),
        _library("sin", 30, lambda g, y, a: (g * a.op("cos"),)),
        _library("cos", 30, lambda g, y, a: (-g * a.op("sin"),)),
        _library("tan", 40, lambda g, y, a: (g * (y * y + 1),)),
        _library("atan2", 40, _angle, arity=2),
        _library("tanh", 20, lambda g, y, a: (g * (1 - y * y),)),
        _library("erf", 25, _error_function),
        _library("erfc", 40, lambda g, y, a: (-_error_function(g, y, a)[0],)),
        _library("erfinv", 35, lambda g, y, a: (g * (y * y).op("exp") * (math.sqrt(math.pi) / 2),)),
        _library("lgamma", 90, lambda g, y, a: (g * _digamma(a),)),
        _library("asin", 25, lambda g, y, a: (g * ((1 - a) * (a + 1)).op("rsqrt"),)),
        _library("acos", 25, lambda g, y, a: (-g * ((1 - a) * (a + 1)).op("rsqrt"),)),
        _library("atan", 25, lambda g, y, a: (g / (a * a + 1),)),
        _library("sinh", 30, lambda g, y, a: (g * a.op("cosh"),)),
        _library("cosh", 20, lambda g, y, a: (g * a.op("sinh"),)),
        _estimate("inverse", "reciprocal", "rcp"),
        _estimate("rsqrt", "rsqrt", "rsqrt"),
        _estimate("exp2", "exp2", "ex2"),
    )
}
ESTIMATES = {name: row for name, row in OPERATIONS.items() if row.ptx}
IN_LANGUAGE = {name: row for name, row in OPERATIONS.items() if not row.ptx}

# A float sum, product or mean of at most this many compile-time points runs in source order.
ORDERED_POINTS = 25
# A reproducible `+=` adds integers of so many bits, of which an i64 holds 2 ** 32.
LIMB_BITS = 31
