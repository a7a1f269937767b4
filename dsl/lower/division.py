"""Exact f32 division by a divisor that many elements share, in three instructions each instead of ten.

With r the correctly rounded 1 / d, and q = a * r, the value q - (q * d - a) * r in two fused steps is the correctly
rounded a / d (Markstein; Brisebarre, Muller and Raina), as long as no step overflows or underflows. A block checks that
its operands are far from both, and otherwise divides as usual.
"""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING

from dslc.dtypes import BOOL, F32, I32
from dslc.lower.arithmetic import float_operation, has_exact_reciprocal, reinterpret
from dslc.lower.combining import reduce_tile
from dslc.lower.scope import Scope
from dslc.plan.combiners import product_of, simple
from dslc.program.build import all_of, const, op
from dslc.program.expr import Const, Expr, Op
from dslc.tile.ir import If, Let, Merged, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

_DIVIDENDS = (2.0**-96, 2.0**64)  # and 0
_DIVISORS = (2.0**-50, 2.0**28)
_LARGEST_COUNT = 2**16
_LEAST_SHARING = 8  # elements of a thread with one divisor
_LEAST_ELEMENTS = 16  # of a thread, to pay for the check


def divide(lowering: Lowering, node: Op, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    target = lowering.context.target
    if dividend.dtype == F32 and target.fuse and not target.fast_math:
        if isinstance(divisor, Const) and 1 < divisor.value < _LARGEST_COUNT and divisor.value % 2 == 1:
            return _by_odd_count(dividend, divisor)
        # Where threads have not met in a reduction already, making them meet for the check costs what it saves.
        if node.free and lowering.functions and _shares_divisor(dividend, divisor):
            return _by_shared(lowering, node, dividend, divisor, scope)
    return float_operation("div", [dividend, divisor])


def _corrected(guess: Expr, dividend: Expr, divisor: Expr, inverse: Expr) -> Expr:
    """In this order of signs, a zero keeps its own."""
    return op("fma", op("neg", op("fma", guess, divisor, op("neg", dividend))), inverse, guess)


def _by_odd_count(dividend: Expr, divisor: Const) -> Expr:
    """Needs no check: the remainder by an integer never underflows, and a quotient by an odd one is never a tie."""
    inverse = op("div", 1, divisor)
    guess = op("mul", dividend, inverse)
    return op("where", op("eq", op("abs", dividend), math.inf), guess, _corrected(guess, dividend, divisor, inverse))


def _shares_divisor(dividend: Expr, divisor: Expr) -> bool:
    if isinstance(divisor, Const) and (has_exact_reciprocal(divisor.value) or not divisor.value > 0):
        return False
    held = {axis: axis.registers * axis.vector for axis in axes_in(dividend)}
    sharing = math.prod(count for axis, count in held.items() if axis not in axes_in(divisor))
    return sharing >= _LEAST_SHARING and math.prod(held.values()) >= _LEAST_ELEMENTS


def _by_shared(lowering: Lowering, node: Op, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    builder = lowering.builder
    # Padding must not decide the branch.
    dividend = builder.labelled("dividend", op("where", scope.valid(node.args[0].free), dividend, 0))
    divisor = builder.hinted("divisor", op("where", scope.valid(node.args[1].free), divisor, 1))
    axes = axes_in(dividend, divisor)
    inverse = builder.value("inverse", F32, axes_in(divisor))
    guess, result = (builder.value(name, F32, axes) for name in ("guess", "quotient"))
    steps = (Let(inverse, op("div", 1, divisor)), Let(guess, op("mul", dividend, inverse)))
    merged = Merged(result, _corrected(guess, dividend, divisor, inverse), op("div", dividend, divisor))
    scope.body.append(If(_is_ordinary(lowering, dividend, divisor, scope), steps, (), (merged,)))
    return result


def _size_key(bits: Expr) -> Expr:
    """An i32 that grows with a float's magnitude, but is greatest for zero."""
    return op("add", op("mul", bits, 2), I32.largest)


def _is_ordinary(lowering: Lowering, dividend: Expr, divisor: Expr, scope: Scope) -> Expr:
    """A scalar: whether all operands of the block are within the safe ranges."""
    axes = lowering.builder.axes
    shared = [axis for axis in axes if axis in axes_in(dividend) - axes_in(divisor)]
    sizes = (_size_key(reinterpret(dividend, I32)), op("abs", dividend))
    extremes = product_of([simple("min", I32), simple("max", F32)])
    least, most = reduce_tile(lowering, extremes, sizes, shared, scope, "size")
    (floor,) = struct.unpack("i", struct.pack("f", _DIVIDENDS[0]))
    tests = [op("ge", least, _size_key(const(floor, I32))), op("le", most, _DIVIDENDS[1])]
    tests += [op("ge", divisor, _DIVISORS[0]), op("le", divisor, _DIVISORS[1])]
    rest = [axis for axis in axes if axis in axes_in(divisor)]
    return reduce_tile(lowering, simple("all", BOOL), (all_of(tests),), rest, scope, "ordinary")[0]
