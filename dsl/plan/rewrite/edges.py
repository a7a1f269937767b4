"""A wide window that is clamped along its row reads the row as it is, with the row's ends as the values outside it.

Clamped subscripts take a load each. Plain ones share wide loads, at the price of a choice for each element.
"""

from dataclasses import replace

from dslc.plan.analysis.accesses import LOAD_COST
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.program.build import const, op
from dslc.program.combiners import fixed_points
from dslc.program.expr import FALSE, TRUE, Expr, Index, Op, Read, Reduce, rewriter
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import poly

_NARROWEST = 8  # points of a window; most reads of a narrower one are proved to lie within the row


def fill_with_edges(statements: list[Statement], context: Context) -> list[Statement]:
    nodes = nodes_in(*statements)
    windows = (axis for node in nodes if isinstance(node, Reduce) for axis in node.axes)
    offsets = {axis for axis in windows if (fixed_points([axis]) or 0) >= _NARROWEST}

    def rule(node: Expr) -> Expr:
        return _with_edges(node, offsets, context) if isinstance(node, Read) and node.guard == FALSE else node

    return [statement.map(rewriter(rule)) for statement in statements] if offsets else statements


def _with_edges(read: Read, offsets: set[Index], context: Context) -> Read:
    if (unit := context.unit_dim(read.tensor)) is None:
        return read
    first, last = const(0), context.op("sub", read.tensor.shape[unit], 1)
    below_last = _without("min", last, read.subscripts[unit])
    place = _without("max", first, below_last)
    steps = dict(poly(place).terms)
    if place == read.subscripts[unit] or not any(abs(steps.get((offset,), 0)) == 1 for offset in offsets):
        return read
    points = context.points(read.free)
    together, apart = Work(instructions=points * (LOAD_COST / 4 + 1)), Work(instructions=points * LOAD_COST)
    if not context.opts_in(f"ends of {read.tensor.name} as fills", together, apart):
        return read

    def at(subscript: Expr) -> Read:
        return replace(read, subscripts=(*read.subscripts[:unit], subscript, *read.subscripts[unit + 1 :]))

    before = at(first) if place != below_last else read.fill
    after = at(last) if below_last != read.subscripts[unit] else read.fill
    is_before = TRUE if context.facts.at_most(place, last) else context.op("lt", place, 0)
    return replace(at(place), fill=op("where", is_before, before, after))


def _without(extreme: str, limit: Expr, value: Expr) -> Expr:
    """The other operand, if `value` is that extreme of `limit` and one more."""
    if isinstance(value, Op) and value.name == extreme and limit in value.args:
        return value.args[value.args[0] == limit]
    return value
