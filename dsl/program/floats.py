"""Bounds of float expressions, so that a bin or a pixel computed from a tested float needs no further checks."""

import math
import operator
from collections.abc import Callable, Mapping

from dslc.program.build import conjuncts, unnamed
from dslc.program.expr import Const, Expr, Op

Range = tuple[float, float]  # both ends included; NaN is ruled out

# Rounding keeps order, so each of these takes its extremes at the ends of its operands' ranges.
_AT_THE_ENDS: dict[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
_DEEPEST = 6


def finite_range(expr: Expr, tested: Mapping[Expr, Range] = {}, depth: int = _DEEPEST) -> Range | None:
    """Finite bounds of a float, if they follow from the conditions of the `where`s in it."""
    node = unnamed(expr)
    found = tested.get(node) or (_range_from_operands(node, tested, depth - 1) if depth else None)
    return found if found and math.isfinite(found[0]) and math.isfinite(found[1]) else None


def _range_from_operands(node: Expr, tested: Mapping[Expr, Range], depth: int) -> Range | None:
    match node:
        case Const():
            return node.value, node.value
        case Op(name="where", args=(condition, chosen, other)):
            a, b = finite_range(chosen, {**tested, **_tests(condition)}, depth), finite_range(other, tested, depth)
            return a and b and (min(a[0], b[0]), max(a[1], b[1]))
        case Op(name="floor" | "ceil" | "round" | "trunc", args=(value,)):
            a = finite_range(value, tested, depth)
            return a and (math.floor(a[0]), math.ceil(a[1]))
        case Op(name=name, args=(left, right)) if name in _AT_THE_ENDS:
            a, b = finite_range(left, tested, depth), finite_range(right, tested, depth)
            ends = [node.dtype.convert(float(_AT_THE_ENDS[name](x, y))) for x in a or () for y in b or ()]
            return (min(ends), max(ends)) if ends else None
    return None


def _tests(condition: Expr) -> dict[Expr, Range]:
    """What a true condition says of floats that it compares with constants."""
    known: dict[Expr, Range] = {}
    for test in map(unnamed, conjuncts(unnamed(condition))):
        if isinstance(test, Op) and test.name in ("lt", "le", "gt", "ge") and test.args[0].dtype.is_float:
            lesser, greater = map(unnamed, test.args if test.name in ("lt", "le") else test.args[::-1])
            if isinstance(lesser, Const):
                known[greater] = lesser.value, known.get(greater, (0, math.inf))[1]
            elif isinstance(greater, Const):
                known[lesser] = known.get(lesser, (-math.inf, 0))[0], greater.value
    return known
