"""Binds indices: to a block's number, to one tile, or to a loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dslc.dtypes import I32, I64, DType
from dslc.lower.arithmetic import common, convert, index_op
from dslc.lower.scope import Coordinate, Scope
from dslc.lower.summary import name_of
from dslc.plan.estimates import data_in
from dslc.program.build import ceil_div, const, op
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Scan, walk
from dslc.program.intervals import fits
from dslc.program.poly import count_of, may_wrap
from dslc.tile.ir import Loop

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

_OVERHANG = 1 << 20  # more than a tile can reach past its range


def tile_count(lowering: Lowering, index: Index) -> Expr:
    """How many tiles cover an index's range, as an expression of the Program."""
    facts, size, length = lowering.context.facts, lowering.stage.tiles[index].size, count_of(index)
    count = op("floordiv", length, size) if facts.multiple(length) % size == 0 else ceil_div(length, size)
    count = lowering.context.substitution({})(count)
    return count if facts.at_most(0, count) else op("max", count, 0)


def lowered_tile_count(lowering: Lowering, index: Index, scope: Scope) -> Expr:
    """`tile_count` in the kernel, with the tile's size by its name."""
    count = lowering.wide(tile_count(lowering, index), scope)
    size = lowering.builder.tile_size(index, count.dtype)
    match count:
        case Op(name="floordiv", args=(Op(name="index_add", args=(length, Const(value=more))), Const(value=divisor))):
            if more + 1 == divisor == size.value:
                return op("floordiv", index_op("sub", index_op("add", length, size), 1), size)
        case Op(name="floordiv", args=(length, Const(value=divisor))) if divisor == size.value:
            return op("floordiv", length, size)
    return count


def type_of(lowering: Lowering, index: Index) -> DType:
    ends = [*lowering.context.intervals(index.start), *lowering.context.intervals(index.stop)]
    return I32 if fits((min(ends) - _OVERHANG, max(ends) + _OVERHANG), I32) else I64


def bind(lowering: Lowering, scope: Scope, index: Index, first: Expr, position: Expr | None = None) -> None:
    """Gives `index`, in `scope`, the values of the tile that starts at `first`, in order or at a `position` in it."""
    builder, tile, outer = lowering.builder, lowering.stage.tiles[index], scope.parent or scope
    start = value = convert(first, type_of(lowering, index))
    position = position or (builder.position(index) if index in builder.axis_of else const(0, I32))
    if tile.full:
        valid = TRUE
    elif may_wrap(index):
        left = op("sub", *common(lowering.wide(index.stop, outer), value))
        valid = op("and", op("lt", *common(value, lowering.wide(index.stop, outer))), op("lt", *common(position, left)))
    elif value.dtype == I64 and tile.size > 1 and data_in(index.start, index.stop):
        # Only the tile's start needs 64 bits.
        left = op("min", op("max", index_op("sub", lowering.wide(index.stop, outer), value), 0), tile.size)
        valid = op("lt", position, builder.hinted(f"{name_of(index, lowering.stage)}_left", convert(left, I32)))
        start = convert(value, I32) if fits(lowering.context.intervals(index), I32) else value
    else:
        valid = op("lt", *common(index_op("add", value, position), lowering.wide(index.stop, outer)))
    name = name_of(index, lowering.stage)
    values = builder.labelled(name, index_op("add", start, position))
    scope.coordinates[index] = Coordinate(values, builder.hinted(f"{name}_ok", valid), value)


def bind_tile(lowering: Lowering, scope: Scope, index: Index, number: Expr) -> None:
    """Binds the tile with this number, counting from the start of the range."""
    start = convert(lowering.wide(index.start, scope.parent or scope), type_of(lowering, index))
    skipped = index_op("mul", convert(number, start.dtype), lowering.builder.tile_size(index, start.dtype))
    bind(lowering, scope, index, index_op("add", start, skipped))


@contextmanager
def loop_over(
    lowering: Lowering, outer: Scope, index: Index, roots: Sequence[Expr], *, any_order: bool = False
) -> Iterator[Scope]:
    """A loop over the tiles of `index`, which runs the way that the scans along it in `roots` do.

    With `any_order`, a second pass runs backward, to begin with what the cache holds from the first.
    """
    builder, scope, dtype = lowering.builder, Scope(outer), type_of(lowering, index)
    nodes = walk(*roots, stop=lambda node: index not in node.free)
    directions = {node.reverse for node in nodes if isinstance(node, Scan) and node.along == index}
    backward = directions.pop() if directions else any_order and index in lowering.looped
    lowering.looped.add(index)
    scope.backward.update([index] * backward)
    size = lowering.stage.tiles[index].size
    if backward or (size > 1 and may_wrap(index)):
        counter = builder.value(f"{index.name}_step", dtype)
        start: Expr = const(0, dtype)
        step = const(1, dtype)
        stop = convert(lowered_tile_count(lowering, index, outer), dtype)
        bind_tile(lowering, scope, index, index_op("sub", index_op("sub", stop, 1), counter) if backward else counter)
    else:
        counter = builder.value(f"{index.name}_first" if size > 1 else index.name, dtype)
        start, stop = (convert(lowering.wide(bound, outer), dtype) for bound in (index.start, index.stop))
        step = builder.tile_size(index, dtype)
        bind(lowering, scope, index, counter)
    # An enclosing index whose one tile is empty has no value, and neither have the bounds that follow it.
    stop = op("where", outer.valid(index.free - {index}), stop, start)
    yield scope
    outer.body.append(Loop(counter, start, stop, step, tuple(scope.carried), tuple(scope.body)))
