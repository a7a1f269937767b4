"""fp8 for cards that cannot convert it: a kernel holds it as i8, and its casts become plain arithmetic."""

import math
from dataclasses import replace

from dslc.dtypes import F8E4M3, F8E5M2, F16, F32, I8, I16, I32, DType
from dslc.lower.arithmetic import convert, reinterpret
from dslc.lower.builder import Builder
from dslc.lower.rewriting import BodyRewriter
from dslc.program.build import op
from dslc.program.expr import Expr, Op
from dslc.tile.ir import Instruction, Value

# The bits of the fraction, and the f32 exponent field of the least normal value.
_FORMATS = {F8E4M3: (3, 127 - 6), F8E5M2: (2, 127 - 14)}
_F32_FRACTION = 23
_NAN = 0x7F


def without_fp8(body: tuple[Instruction, ...], builder: Builder) -> tuple[Instruction, ...]:
    """Also changes the builder's parameters to match."""
    rewrite = BodyRewriter(_in_bytes, lambda buffer: replace(buffer, dtype=_storage_type(buffer.dtype)))
    body = rewrite(body)
    builder.parameters = {source: rewrite(parameter) for source, parameter in builder.parameters.items()}
    rewrite.carry_names(builder)
    return body


def _storage_type(dtype: DType) -> DType:
    return I8 if dtype in _FORMATS else dtype


def _in_bytes(old: Expr, new: Expr) -> Expr:
    """`new` is `old` with operands that no longer hold fp8."""
    match old:
        case Value():
            return Value(_storage_type(old.dtype), old.name, old.axes)
        case Op(name="bitcast"):
            return reinterpret(new.children[0], _storage_type(old.dtype))
        case Op(name="cast") if old.dtype in _FORMATS:
            return _encoded(new.children[0], old.dtype)
        case Op(name="cast", args=[source]) if source.dtype in _FORMATS:
            return _decoded(new.children[0], source.dtype)
    return new


def _encoded(value: Expr, dtype: DType) -> Expr:
    """Adding a power of two whose last place is one step of the format rounds to those steps, and counts them."""
    fraction, least = _FORMATS[dtype]
    size = op("min", op("abs", value), dtype.largest)
    exponent = op("max", op("shr", reinterpret(size, I32), _F32_FRACTION), least)
    power = op("shl", op("add", exponent, _F32_FRACTION - fraction), _F32_FRACTION)
    steps = op("sub", reinterpret(op("add", size, reinterpret(power, F32)), I32), power)
    code = op("add", op("shl", op("sub", exponent, least), fraction), steps)
    sign = op("and", op("shr", reinterpret(value, I32), 24), 0x80)
    return convert(op("where", op("isnan", value), _NAN, op("or", code, sign)), I8)


def _decoded(byte: Expr, dtype: DType) -> Expr:
    """f8e5m2 is the upper half of an f16. f8e4m3 is too, once its exponent has a fifth bit and f16's bias."""
    code = convert(byte, I32)
    if dtype == F8E5M2:
        return _from_f16_bits(op("shl", code, 8))
    value = op("mul", _from_f16_bits(op("and", op("shl", code, 7), ~0x4000)), 2.0**8)
    return op("where", op("eq", op("and", code, _NAN), _NAN), math.nan, value)


def _from_f16_bits(bits: Expr) -> Expr:
    return convert(reinterpret(convert(bits, I16), F16), F32)
