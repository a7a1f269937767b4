"""The forms of a reduction over a fixed range: a loop, straight-line copies, or several passes through memory."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from dslc.plan.analysis.accesses import LOAD_COST, arithmetic, power_above
from dslc.plan.analysis.states import scans_along_short_rows
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.sliding import Parts, block_sizes, chosen_block, slides_with, sliding_blocks, sliding_rows
from dslc.program.combiners import Items, combine, combiner_of, fixed_points, items, masked
from dslc.program.expr import TRUE, Expr, Index, Reduce, Scan, rewriter, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent
from dslc.program.simplify import normal
from dslc.program.text import show

_MOST_POINTS = 128  # of one unrolled reduction
_MOST_NODES = 2000  # of the same; both bound compile time
_LOOP_COST = 4  # instructions of a pass, for its counter and its addresses


def unroll_windows(statements: list[Statement], context: Context) -> list[Statement]:
    result: list[Statement] = []
    passes: dict[Reduce, Items] = {}

    def rule(node: Expr) -> Expr:
        return lowered(node, origin.axes) if isinstance(node, Reduce) else normal(node, context.facts)

    def lowered(node: Reduce, axes: Sequence[Index]) -> Expr:
        points = fixed_points(node.axes)
        if points is not None and points <= 1 and _can_copy(node):
            return _unrolled(node, context)
        sizes, found = block_sizes(node, context.target.card), None
        if node.free <= set(axes):
            found = sliding_blocks(node, next(iter(sizes)), context) if sizes else sliding_rows(node, context)
        if len(sizes) == 1 and not context.is_open(f"{combiner_of(node).name} of {points}"):
            found = None
        options = _forms(node, found, context)
        lengths = (
            " x ".join(str(fixed_points([axis]) or show(extent(axis))) for axis in node.axes)
            if len(options) > 1
            else ""
        )
        form = context.choose(f"{combiner_of(node).name} of {lengths}", options) if lengths else "loop"
        if form != "passes" or not found:
            return (
                _unrolled(node, context)
                if form == "copies"
                else _rows_unrolled(node, context)
                if form == "rows"
                else node
            )
        if len(sizes) > 1 and points:
            found = sliding_blocks(node, chosen_block(points, sizes, context), context) or found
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


def _forms(node: Reduce, parts: Parts | None, context: Context) -> dict[str, Work]:
    """Copies share what neighbouring windows have in common, and passes compute it once."""
    row = replace(node, axes=node.axes[-1:])
    copies, rows = _can_copy(node), len(node.axes) > 1 and combiner_of(node).commutative and _can_copy(row)
    if not (copies or rows or parts) or not context.loops.isdisjoint(node.axes):
        return {"loop": Work()}
    varying = list(walk(*node.children, stop=lambda part: part.free.isdisjoint(node.axes)))
    slides = any(slides_with(axis, varying) for axis in node.axes)
    windows, points, cost = context.points(node.free), context.points(node.axes), arithmetic(*node.values) + 1
    # Without copies, a tile spreads the points over threads. That needs no loop, and keeps their loads together.
    spread = not (slides or combiner_of(node).serial) and points * node.dtype.size > context.target.access_bytes
    spread = spread or scans_along_short_rows(node, context)  # copies would hold the states of all at once
    forms = {"loop": Work(instructions=windows * points * (cost + (0 if spread else _LOOP_COST)))}
    if copies:
        forms["copies"] = Work(instructions=windows * points * (cost + LOAD_COST if spread else cost / 2))
    if rows and slides:
        forms["rows"] = Work(instructions=windows * points * cost)
    if parts:
        steps = context.points(parts.inner.axes) + context.length(parts.offset)
        forms["passes"] = Work(windows * 2 * node.dtype.size + context.launch_bytes, windows * steps * cost / 2)
    return forms


def _can_copy(node: Reduce) -> bool:
    points = fixed_points(node.axes)
    if (
        points is None
        or (combiner_of(node).recurrent and points > 1)
        or any((axis.free - {axis}) & set(node.axes) for axis in node.axes)
    ):
        return False
    varying = list(walk(*node.children, stop=lambda part: part.free.isdisjoint(node.axes)))
    nested = any(isinstance(part, Reduce) and part.free & set(node.axes) for part in varying)
    nested |= any(isinstance(part, Scan) and part.along.free & set(node.axes) for part in varying)
    return points <= 1 or not (nested or points > _MOST_POINTS or points * len(varying) > _MOST_NODES)


def _rows_unrolled(node: Reduce, context: Context) -> Reduce:
    """A loop over a window's rows, each of which is straight-line code."""
    values = tuple(_unrolled(part, context) for part in items(replace(node, axes=node.axes[-1:])))
    return replace(node, how=combiner_of(node).of_totals, axes=node.axes[:-1], values=values, filter=TRUE)


def _unrolled(node: Reduce, context: Context) -> Expr:
    combiner = combiner_of(node)
    *outer, last = node.axes

    def offsets(axis: Index) -> list[Expr]:
        return [context.op("add", axis.start, step) for step in range(fixed_points([axis]) or 0)]

    def at(*point: Expr) -> Items:
        move = context.substitution(dict(zip(node.axes, point, strict=True)))
        return masked(move(node.filter), [move(value) for value in node.values], combiner)

    def joined(parts: list[Items]) -> Items:
        """By runs whose lengths are powers of two, since neighbouring windows have those in common."""
        if len(parts) < 2:
            return parts[0] if parts else combiner.identity
        half = power_above(len(parts)) // 2
        return combine(combiner.results, joined(parts[:half]), joined(parts[half:]))

    rows = [[at(*point, offset) for offset in offsets(last)] for point in itertools.product(*map(offsets, outer))]
    if combiner.serial and (points := [point for row in rows for point in row]):
        return reduce(partial(combine, combiner.results), [combiner.identity] * combiner.recurrent + points)[node.item]
    # Row by row, so that neighbouring windows have rows in common.
    return joined([joined(row) for row in rows])[node.item]
