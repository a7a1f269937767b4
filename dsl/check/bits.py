"""The functions that look at a number's bits."""

import math

from dslc.check.arguments import check_form
from dslc.check.context import Context
from dslc.check.mistakes import Mismatch
from dslc.check.values import common_type, convert, float_type, typed
from dslc.dtypes import I32, I64, INTEGER_OF_SIZE
from dslc.program.build import bitcast, cast, const, op
from dslc.program.expr import Expr
from dslc.syntax import tree


def sign(node: tree.Call, context: Context) -> Expr:
    check_form(node, 1)
    value = context.scalar(node.arguments[0])
    number = convert(value, common_type([value]))
    return op("sub", *(cast(op(test, number, 0), number.dtype) for test in ("gt", "lt")))


def copysign(node: tree.Call, context: Context) -> Expr:
    check_form(node, 2, usage="copysign(magnitude, sign)")
    operands = [context.scalar(argument) for argument in node.arguments]
    size, other = (convert(operand, float_type(operands)) for operand in operands)
    whole = INTEGER_OF_SIZE[size.dtype.size]
    # Which NaN an operation gives is left open, so a NaN counts as positive.
    is_negative = op("and", op("not", op("isnan", other)), op("lt", bitcast(other, whole), 0))
    return op("where", is_negative, op("neg", op("abs", size)), op("abs", size))


def popcount(node: tree.Call, context: Context) -> Expr:
    """In the steps that compilers know as their own instruction."""
    check_form(node, 1)
    value = typed(context.scalar(node.arguments[0]))
    if value.dtype.is_float:
        raise Mismatch(f"`popcount` takes an integer, and this is {value.dtype}", "`bitcast` gives a float's bits")
    width = value.dtype.bits
    bits = cast(value, I64) if width == 64 else op("and", cast(value, I32), (1 << width) - 1)
    ones = ((1 << bits.dtype.bits) - 1) // 255
    pairs = op("sub", bits, op("and", op("shr", bits, 1), 0x55 * ones))
    nibbles = op("add", op("and", pairs, 0x33 * ones), op("and", op("shr", pairs, 2), 0x33 * ones))
    bytes_ = op("and", op("add", nibbles, op("shr", nibbles, 4)), 0x0F * ones)
    return cast(op("shr", op("mul", bytes_, ones), bits.dtype.bits - 8), I32)


def power_of_two(node: tree.Call, context: Context) -> Expr:
    """`pow2_ceil` and `pow2_floor`, of the magnitude. Zeros, infinities and NaN stay."""
    check_form(node, 1)
    operand = context.scalar(node.arguments[0])
    value = convert(operand, dtype := float_type([operand]))
    whole, fraction = INTEGER_OF_SIZE[dtype.size], (1 << dtype.mantissa) - 1
    is_tiny = op("lt", op("abs", value), 2.0**dtype.least_exponent)
    scale = op("where", is_tiny, const(2.0**64, dtype), const(1, dtype))
    bits = bitcast(op("mul", value, scale), whole)
    bits = op("add", bits, fraction) if node.function.name == "pow2_ceil" else bits
    back = op("where", is_tiny, const(2.0**-64, dtype), const(1, dtype))
    return op("where", op("isnan", value), math.nan, op("mul", bitcast(op("and", bits, ~fraction), dtype), back))
