"""Small reductions become straight-line code, and large windows several passes."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from dslc.plan.combiners import Items, combine, combiner_of, fixed_points, items, masked
from dslc.plan.context import Context
from dslc.plan.sliding import slides_with, sliding_blocks, sliding_rows
from dslc.program.expr import TRUE, Expr, Index, Reduce, rewriter, walk
from dslc.program.ir import Statement
from dslc.program.simplify import normal

_SMALL_GROUP = 4  # points; a larger group of neighbours is better spread over a tile axis
_SMALL_WINDOW = 32  # points
_LARGEST_UNROLLED = 128  # points of a window that cannot be taken in passes, such as one with weights
_MOST_NODES = 2000  # of one unrolled reduction


def unroll_windows(statements: list[Statement], context: Context) -> list[Statement]:
    result: list[Statement] = []
    passes: dict[Reduce, Items] = {}

    def rule(node: Expr) -> Expr:
        return lowered(node, origin.axes) if isinstance(node, Reduce) else normal(node, context.facts)

    def lowered(node: Reduce, axes: Sequence[Index]) -> Expr:
        if _is_small(node):
            return _unrolled(node, context)
        found = node.free <= set(axes) and (sliding_rows(node, context) or sliding_blocks(node, context))
        if not found:
            return _unrolled(node, context) if _is_small(node, _LARGEST_UNROLLED) else _rows_unrolled(node, context)
        if found.inner not in passes:
            own = [found.row if axis == found.position else axis for axis in axes if axis in node.free]
            values = [lowered(part, own) for part in items(found.inner)]
            stores = [context.stored(f"{origin.tensor.name}_rows", value, own, origin) for value in values]
            result.extend(store for store, _ in stores)
            passes[found.inner] = [read for _, read in stores]
        move = context.substitution({found.row: found.start})
        outer = replace(node, axes=(found.offset,), values=tuple(map(move, passes[found.inner])), filter=TRUE)
        if found.rest is None:
            return lowered(outer, axes)
        earlier, later = ([lowered(part, axes) for part in items(each)] for each in (outer, found.rest))
        return combine(combiner_of(node).results, earlier, later)[node.item]

    rewrite = rewriter(rule)
    for origin in statements:
        result.append(origin.map(rewrite))
    return result


def _is_small(node: Reduce, window: int = _SMALL_WINDOW) -> bool:
    points = fixed_points(node.axes)
    if points is None or any((axis.free - {axis}) & set(node.axes) for axis in node.axes):
        return False
    varying = list(walk(*node.children, stop=lambda part: part.free.isdisjoint(node.axes)))
    if points * len(varying) > _MOST_NODES or any(
        isinstance(part, Reduce) and part.free & set(node.axes) for part in varying
    ):
        return points <= 1
    slides = any(slides_with(axis, varying) for axis in node.axes)
    return combiner_of(node).serial or points <= (window if slides else _SMALL_GROUP)


def _rows_unrolled(node: Reduce, context: Context) -> Reduce:
    """A loop over a large window's rows, each of which is straight-line code."""
    row = replace(node, axes=node.axes[-1:])
    slides = slides_with(node.axes[-1], list(walk(*node.children)))
    if not (len(node.axes) > 1 and combiner_of(node).commutative and slides and _is_small(row)):
        return node
    values = tuple(_unrolled(part, context) for part in items(row))
    return replace(node, axes=node.axes[:-1], values=values, filter=TRUE)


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
