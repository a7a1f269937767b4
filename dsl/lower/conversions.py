"""Cheaper ways between integers and f32, for the values that most points compute."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dslc.dtypes import F32, I8, I16, I32, I64, U8
from dslc.lower.arithmetic import reinterpret
from dslc.lower.scope import Scope
from dslc.program.build import op, unnamed
from dslc.program.expr import Const, Expr, Op
from dslc.program.floats import finite_range

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

_EXPONENT = 0x4B000000  # of 2^23, under which the last bit is worth 1
_HALF_WORD = 16
_WIDEST_FIELD = 8  # bits, which fit the mantissa wherever in a half word they start


def cheaply_converted(lowering: Lowering, node: Op, scope: Scope) -> Expr | None:
    """The cast `node`, if it has a cheaper form than the plain one, and that pays."""
    source = unnamed(node.args[0])
    if source.dtype == F32 and node.dtype in (I8, U8, I16, I32) and lowering.context.target.features.saturates:
        is_plainer = lowering.builder.views is not None and not finite_range(source)  # than the tests that it replaces
        if is_plainer or lowering.is_worth_speeding(node):
            whole = _before_rounding(source)
            return Op(I32, f"{'round' if whole else 'trunc'}_{node.dtype}", (lowering.wide(whole or source, scope),))
    if node.dtype == F32 and source.dtype in (I32, I64) and lowering.is_worth_speeding(node):
        return _field_as_float(lowering, source, scope)
    return None


def _before_rounding(value: Expr) -> Expr | None:
    """What gives `value` once it is rounded to the nearest integer. Rounding passes a clamp to whole numbers."""
    match unnamed(value):
        case Op(name="round", args=(exact,)):
            return exact
        case Op(name="min" | "max" as name, args=(inner, Const(value=limit))) if float(limit).is_integer():
            return (unrounded := _before_rounding(inner)) and op(name, unrounded, limit)
    return None


def _field_as_float(lowering: Lowering, value: Expr, scope: Scope) -> Expr | None:
    """Bits such as `(w >> 4 & 15) - 8` become the mantissa of a float where they are, which is then scaled."""
    offset = 0
    match value:
        case Op(name="add" | "sub" as name, args=(field, Const(value=int(number)))) if abs(number) < 1 << _HALF_WORD:
            value, offset = unnamed(field), number if name == "add" else -number
    match value:
        case Op(name="and", args=(word, Const(value=int(mask)))) if 0 < mask < 1 << _WIDEST_FIELD:
            pass
        case _:
            return None
    shift = 0
    match unnamed(word):
        case Op(name="shr", args=(unshifted, Const(value=int(count)))) if 0 <= count < I32.bits:
            word, shift = unshifted, count
    if (bits := lowering.wide(word, scope)).dtype != I32:
        return None
    if shift >= _HALF_WORD:  # a word's upper fields share this shift
        bits, shift = op("shr", bits, _HALF_WORD), shift - _HALF_WORD
    # Sealed, or compilers would join each field to the exponent on its own.
    whole = lowering.builder.hinted(
        "mantissa", Op(I32, "seal", (op("or", op("and", bits, (1 << F32.mantissa) - 1), _EXPONENT),))
    )
    placed = reinterpret(op("and", whole, _EXPONENT | mask << shift), F32)
    return op("fma", placed, 2.0**-shift, float(offset - (1 << F32.mantissa - shift)))
