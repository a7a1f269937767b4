"""Small reductions become straight-line code, and large windows one pass an axis."""

import itertools
from dataclasses import replace
from functools import reduce

from dslc.plan.combiners import Items, combine, combiner_of, fixed_points, items, masked
from dslc.plan.context import Context
from dslc.program.bounds import is_rectangular
from dslc.program.expr import FALSE, TRUE, Expr, Index, Read, Reduce, Scan, rewriter, walk
from dslc.program.ir import Statement
from dslc.program.poly import poly
from dslc.program.simplify import normal

_SMALL_GROUP = 4  # points; a larger group of neighbours is better spread over a tile axis
_SMALL_WINDOW = 32  # points
_MOST_NODES = 2000  # of one unrolled reduction


def unroll_windows(statements: list[Statement], context: Context) -> list[Statement]:
    result: list[Statement] = []
    passes: dict[Reduce, tuple[Expr, ...]] = {}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return normal(node, context.facts)
        if node.free <= set(origin.axes) and not _is_small(node) and (found := _sliding_rows(node, context)):
            inner, row, position = found
            axes = [row if axis == position else axis for axis in origin.axes if axis in node.free]
            if inner not in passes:
                stores = [
                    context.stored(f"{origin.tensor.name}_rows", rule(part), axes, origin) for part in items(inner)
                ]
                result.extend(store for store, _ in stores)
                move = context.substitution({row: context.op("add", position, node.axes[0])})
                passes[inner] = tuple(move(read) for _, read in stores)
            node = replace(node, axes=node.axes[:1], values=passes[inner], filter=TRUE)
        return _unrolled(node, context) if _is_small(node) else node

    rewrite = rewriter(rule)
    for origin in statements:
        result.append(origin.map(rewrite))
    return result


def _is_small(node: Reduce) -> bool:
    points = fixed_points(node.axes)
    if points is None or any((axis.free - {axis}) & set(node.axes) for axis in node.axes):
        return False
    varying = list(walk(*node.children, stop=lambda part: part.free.isdisjoint(node.axes)))
    if points * len(varying) > _MOST_NODES or any(
        isinstance(part, Reduce) and part.free & set(node.axes) for part in varying
    ):
        return points <= 1
    slides = any(_slides_with(axis, varying) for axis in node.axes)
    return combiner_of(node).serial or points <= (_SMALL_WINDOW if slides else _SMALL_GROUP)


def _slides_with(offset: Index, nodes: list[Expr]) -> list[Index]:
    """The indices that `offset` is added to, as `dx` is to `x`."""
    sums = [dict(poly(node).terms) for node in nodes if node.dtype == offset.dtype and offset in node.free]
    partners = (
        monomial[0]
        for terms in sums
        if (offset,) in terms
        for monomial, step in terms.items()
        if len(monomial) == 1 and monomial[0] != offset and abs(step) < (fixed_points([offset]) or 2)
    )
    return [partner for partner in dict.fromkeys(partners) if isinstance(partner, Index)]


def _unrolled(node: Reduce, context: Context) -> Expr:
    combiner = combiner_of(node)
    *outer, last = node.axes

    def offsets(axis: Index) -> list[Expr]:
        return [context.op("add", axis.start, step) for step in range(fixed_points([axis]) or 0)]

    def at(*point: Expr) -> Items:
        move = context.substitution(dict(zip(node.axes, point, strict=True)))
        return masked(move(node.filter), [move(value) for value in node.values], combiner)

    def joined(parts: list[Items]) -> Items:
        return reduce(lambda a, b: combine(combiner.results, a, b), parts) if parts else combiner.identity

    rows = [[at(*point, offset) for offset in offsets(last)] for point in itertools.product(*map(offsets, outer))]
    if combiner.serial:
        return joined([point for row in rows for point in row])[node.item]
    # Row by row, so that neighbouring windows have rows in common.
    return joined([joined(row) for row in rows])[node.item]


def _sliding_rows(node: Reduce, context: Context) -> tuple[Reduce, Index, Index] | None:
    """If a window sees its first offset and a position only through their sum: one row's reduction, by that sum.

    Gives that reduction, the index that stands for the sum, and the position.
    """
    offset, *others = node.axes
    parts = list(walk(*node.children))
    faults = any(isinstance(part, Read) and part.guard != FALSE for part in parts)
    if not others or faults or combiner_of(node).serial or any(isinstance(part, Scan) for part in parts):
        return None
    if not all(map(is_rectangular, (*node.free, offset))):
        return None
    for position in _slides_with(offset, parts):
        if position in node.free:
            start = context.op("add", position.start, offset.start)
            stop = context.op("add", position.stop, context.op("sub", offset.stop, 1))
            row = Index(position.name, position.serial, start, stop)
            inner = replace(items(node)[0], axes=tuple(others))
            moved = context.substitution({position: context.op("sub", row, offset)})(inner)
            if isinstance(moved, Reduce) and offset not in moved.free and row not in node.free:
                return moved, row, position
    return None
