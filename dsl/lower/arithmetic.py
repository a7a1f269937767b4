"""The language's operations in terms of the tile IR's, which are fewer and undefined in more places.

Operands arrive in a working type: bool, i32, i64, f32 or f64. An i64 whose values fit is held as an i32.
"""

import math
from collections.abc import Sequence

from dslc.dtypes import BF16, BOOL, F8E5M2, F32, I8, I32, I64, INTEGER_OF_SIZE, DType
from dslc.program.build import const, op
from dslc.program.expr import Const, Expr, Op
from dslc.program.intervals import Interval, fits, whole
from dslc.tile.ir import TileSize, axes_in

_E5M2_OVERFLOW = 61440.0  # halfway from the largest value to the next power of two


def convert(value: Expr, dtype: DType) -> Expr:
    """The tile IR's cast."""
    if value.dtype == dtype:
        return value
    if isinstance(value, TileSize) and dtype in (I32, I64):
        return TileSize(dtype, value.value, value.name)
    if isinstance(value, Const) and dtype.size >= 4:
        return const(value.value, dtype)
    if isinstance(value, Op) and value.name == "cast" and (value.dtype, value.args[0].dtype) == (I64, I32):
        return convert(value.args[0], dtype)
    return Op(dtype, "cast", (value,))


def reinterpret(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else Op(dtype, "bitcast", (value,))


def widen(value: Expr) -> Expr:
    """A stored value in its working type."""
    return value if value.dtype == BOOL else convert(value, value.dtype.widened)


def common(*values: Expr) -> list[Expr]:
    """Integers in the widest of their types."""
    dtype = max((value.dtype for value in values), key=lambda dtype: dtype.size)
    return [convert(value, dtype) for value in values]


def index_op(name: str, a: Expr, b: Expr | int) -> Expr:
    """add, sub or mul on integers that are known not to wrap."""
    result = op(name, *common(a, b if isinstance(b, Expr) else const(b, a.dtype)))
    return (
        Op(result.dtype, f"index_{name}", result.args)
        if isinstance(result, Op) and result.name == name and result not in (a, b)
        else result
    )


def cast(value: Expr, dtype: DType) -> Expr:
    """The language's cast, giving a value as it is stored."""
    if dtype == BOOL:
        return value if value.dtype == BOOL else op("ne", value, 0)
    if value.dtype == BOOL:
        value = op("where", value, const(1, dtype.widened), const(0, dtype.widened))
    if value.dtype.is_float and not dtype.is_float:
        value = saturated(value, dtype)
    value = convert(value, dtype.widened)
    if dtype != F8E5M2:
        return convert(_rounded_first(value) if dtype == BF16 else value, dtype)
    # The hardware saturates, and infinity's bits come right after the largest value's.
    overflows = op("where", op("ge", op("abs", value), _E5M2_OVERFLOW), const(1, I32), const(0, I32))
    bits = op("add", widen(reinterpret(convert(value, dtype), I8)), overflows)
    return reinterpret(convert(bits, I8), dtype)


def _rounded_first(value: Expr) -> Expr:
    """Triton would fold an integer's way through f32 to bf16 into one rounding. Adding 0 keeps the two apart."""
    if not isinstance(value, Op) or value.dtype != F32:
        return value
    if value.name == "cast":
        return op("add", value, 0) if value.args[0].dtype.kind == "int" else value
    varying = {arg for arg in value.args if not isinstance(arg, Const)}  # the operation may fold away
    return value.map(_rounded_first) if len(varying) == 1 else value


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The language's bitcast of a stored value. A bool's byte is 0 or 1, and any other byte is true."""
    if value.dtype == BOOL:
        value = cast(value, I8)
    return op("ne", widen(reinterpret(value, I8)), 0) if dtype == BOOL else reinterpret(value, dtype)


def saturated(value: Expr, dtype: DType) -> Expr:
    """Truncates, with the nearest end for what does not fit and 0 for NaN."""
    limit = float(dtype.largest + 1)
    fitting = op("where", op("lt", value, limit), op("max", value, dtype.smallest), 0)
    return op("where", op("ge", value, limit), const(dtype.largest, dtype.widened), convert(fitting, dtype.widened))


def float_operation(name: str, args: Sequence[Expr]) -> Expr:
    match name, args:
        case "isinf", [value]:
            return op("eq", op("abs", value), math.inf)
        case "sigmoid", [value]:
            return op("div", 1, op("add", 1, op("exp", op("neg", value))))
        case "floordiv" | "mod", [a, b]:
            return _float_division(a, b)[name == "mod"]
        case "div", [a, Const(value=divisor)] if has_exact_reciprocal(divisor):
            return op("mul", a, 1 / divisor)
    return op(name, *args)


def has_exact_reciprocal(value: float) -> bool:
    return abs(math.frexp(value)[0]) == 0.5 and 2.0**-100 < abs(value) < 2.0**100


def _float_division(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Python's `//` and `%`, which start from C's exact remainder."""
    rest = Op(a.dtype, "fmod", (a, b))
    is_zero = op("eq", rest, 0)
    crosses = op("and", op("not", is_zero), op("xor", op("lt", b, 0), op("lt", rest, 0)))
    quotient = op("div", op("sub", a, rest), b)
    quotient = op("where", crosses, op("sub", quotient, 1), quotient)
    below = op("floor", quotient)
    nearest = op("where", op("gt", op("sub", quotient, below), 0.5), op("add", below, 1), below)
    ratio = op("div", a, b)
    floored = op("where", op("eq", b, 0), ratio, op("where", op("eq", quotient, 0), _signed_zero(ratio), nearest))
    return floored, op("where", is_zero, _signed_zero(b), op("where", crosses, op("add", rest, b), rest))


def _signed_zero(like: Expr) -> Expr:
    bits = reinterpret(like, INTEGER_OF_SIZE[like.dtype.size])
    return reinterpret(op("and", bits, bits.dtype.smallest), like.dtype)


def integer_operation(node: Op, args: Sequence[Expr], bounds: Sequence[Interval], result: Interval) -> Expr:
    """`node` on `args`, whose values are within `bounds`, in 32 bits if the operands and the `result` allow."""
    if node.dtype == BOOL:
        return op(node.name, *common(*args))
    narrow = fits(result, I32) and all(arg.dtype == I32 for arg in args)
    if node.name in ("shl", "shr"):
        dtype = I32 if narrow and node.name == "shr" else node.dtype
        return _shift(node.name, convert(args[0], dtype), args[1], bounds[1])
    args = [convert(arg, I32 if narrow else node.dtype) for arg in args]
    if node.name in ("add", "sub", "mul") and result != whole(node.dtype):
        return index_op(node.name, *args)
    if node.name in ("floordiv", "mod"):
        return _integer_division(args[0], args[1], bounds[0], bounds[1])[node.name == "mod"]
    return op(node.name, *args)


def for_narrow_equality(args: Sequence[Expr], bounds: Sequence[Interval]) -> list[Expr]:
    """Operands that are equal just where `args` are. An i64 that many indices are compared with is cut down once."""
    for (index, label), (least, _) in zip((args, args[::-1]), bounds, strict=True):
        if (index.dtype, label.dtype) == (I32, I64) and least >= 0 and axes_in(label) < axes_in(index):
            is_index = op("and", op("ge", label, 0), op("le", label, I32.largest))
            return [index, convert(op("where", is_index, label, -1), I32)]
    return list(args)


def _shift(name: str, value: Expr, count: Expr, bounds: Interval) -> Expr:
    last = value.dtype.bits - 1
    if isinstance(count, Const) and 0 <= count.value <= last:
        return op(name, value, count.value)
    # Padding may hold any count, so even one that is in range by its bounds is cut to size.
    cut = op("and", convert(count, value.dtype), last)
    if bounds[0] >= 0 and bounds[1] <= last:
        return op(name, value, cut)
    allowed = op("and", op("ge", count, 0), op("le", count, last))
    return op("where", allowed, op(name, value, cut), op("shr", value, last) if name == "shr" else 0)


def _integer_division(a: Expr, b: Expr, a_bounds: Interval, b_bounds: Interval) -> tuple[Expr, Expr]:
    """The floored quotient and its remainder; both are 0 for a divisor of 0."""
    if (
        isinstance(b, Const)
        and isinstance(b.value, int)
        and b.value > 0
        and b.value.bit_count() == 1
        and a_bounds[0] < 0
    ):
        return op("shr", a, b.value.bit_length() - 1), op("and", a, b.value - 1)
    divisor = op("max", b, 1)
    if b_bounds[0] >= 0 and a_bounds[0] >= 0:
        quotient, rest = op("floordiv", a, divisor), op("mod", a, divisor)
    else:
        if b_bounds[0] >= 0:
            sign = op("shr", a, a.dtype.bits - 1)  # a // b is ~(~a // b) below 0
            quotient = op("xor", op("floordiv", op("xor", a, sign), divisor), sign)
        else:
            sizes = (op("abs", a), op("where", op("eq", b, 0), 1, op("abs", b)))
            quotient, inexact = Op(a.dtype, "udiv", sizes), op("ne", Op(a.dtype, "umod", sizes), 0)
            negated = op("where", inexact, op("not", quotient), op("neg", quotient))
            quotient = op("where", op("lt", op("xor", a, b), 0), negated, quotient)
        rest = op("sub", a, op("mul", quotient, b))
    if b_bounds[0] > 0 or b_bounds[1] < 0:
        return quotient, rest
    by_zero = op("eq", b, 0)
    return op("where", by_zero, 0, quotient), op("where", by_zero, 0, rest)
