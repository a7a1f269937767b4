"""The values of the types that are held as other types' bits, and the codes of values."""

import math

from dslc.dtypes import F4E2M1, F8E8M0, F32, I4, I32, I64, U32, U64, DType
from dslc.program.build import bitcast, cast, const, op
from dslc.program.expr import Expr, Op

# Half way between neighbouring values of f4e2m1. A tie goes to the even code.
_E2M1_EDGES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def low_bits(word: Expr) -> Expr:
    """An i32's bits as an i64 that is not negative."""
    return op("and", cast(word, I64), U32.largest)


def shifted_right(word: Expr, count: Expr) -> Expr:
    """The logical shift of an i32 or i64."""
    kept = op("not", op("shl", op("shr", const(word.dtype.smallest, word.dtype), count), const(1, I32)))
    allowed = op("and", op("ge", count, 0), op("lt", count, word.dtype.bits))
    return op("where", allowed, op("and", op("shr", word, count), kept), 0)


def decoded(code: Expr, dtype: DType) -> Expr:
    """The value, in a type that holds it. A u64 has none, and stays its bits."""
    if dtype in (U32, U64):
        return low_bits(code) if dtype == U32 else code
    bits = cast(code, I32)
    if dtype == F4E2M1:
        # With its bits at the bottom of an f32's exponent, the code is the value times 2^-126, subnormal too.
        placed = op("or", op("shl", op("and", bits, 7), 22), op("shl", op("and", bits, 8), 28))
        return op("mul", bitcast(placed, F32), 2.0**126)
    if dtype == F8E8M0:
        power = bitcast(op("max", op("shl", bits, 23), 1 << 22), F32)
        return op("where", op("eq", bits, 255), math.nan, power)
    return op("sub", op("xor", bits, 8), 8) if dtype == I4 else op("and", bits, dtype.largest)


def encoded(value: Expr, dtype: DType) -> Expr:
    """The code of a value of any plain type, by the rules of a cast."""
    if dtype == F4E2M1:
        return cast(_e2m1(cast(value, F32)), dtype.storage)
    if dtype == F8E8M0:
        return cast(_e8m0(cast(value, F32)), dtype.storage)
    if value.dtype.is_float:
        value = _saturated(cast(value, value.dtype.widened), dtype)
    return cast(op("and", cast(value, I32), 15) if dtype.is_packed else value, dtype.storage)


def u64_as_float(bits: Expr, dtype: DType) -> Expr:
    """A large one is halved, and its last bit kept so that it rounds once."""
    half = op("or", shifted_right(bits, const(1)), op("and", bits, 1))
    return op("where", op("lt", bits, 0), op("mul", cast(half, dtype), 2), cast(bits, dtype))


def _saturated(value: Expr, dtype: DType) -> Expr:
    if dtype != U64:
        return op("min", op("max", cast(value, I64 if dtype == U32 else I32), dtype.smallest), dtype.largest)
    upper = op("xor", cast(op("sub", value, 2.0**63), I64), I64.smallest)
    return op("where", op("ge", value, 2.0**63), upper, op("max", cast(value, I64), 0))


def converted_to_e2m1(code: Op) -> Expr | None:
    """The f32 whose f4e2m1 code this is, if it is one. Lowering has a shorter way to it."""
    match code:
        case Op(name="where", args=(Op(name="isnan", args=(value,)), _, _)) if value.dtype == F32:
            return value if code == _e2m1(value) else None
    return None


def _e2m1(value: Expr) -> Expr:
    size, code = op("abs", value), op("where", op("isnan", value), const(7, I32), const(0, I32))
    for below, edge in enumerate(_E2M1_EDGES):
        code = op("where", op("ge" if below % 2 else "gt", size, edge), const(below + 1, I32), code)
    return op("where", op("isnan", value), code, op("or", code, op("and", op("shr", bitcast(value, I32), 28), 8)))


def _e8m0(value: Expr) -> Expr:
    bits = bitcast(value, I32)
    nearest = op("where", op("lt", value, 1.5 * 2.0**-127), 0, op("shr", op("add", bits, 1 << 22), 23))
    return op("where", op("gt", value, 0), nearest, 255)
