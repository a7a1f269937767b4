"""Reductions and scans, as loops that carry tiles and instructions that combine within one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dslc.lower.loops import loop_over
from dslc.lower.scope import Scope
from dslc.plan.combiners import combiner_of, masked
from dslc.program.build import all_of, op
from dslc.program.expr import TRUE, Argument, Combiner, Expr, Index, Reduce, Scan, walk
from dslc.tile.ir import Axis, Carried, Function, TileReduce, TileScan, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

Items = tuple[Expr, ...]


def lower_reduce(lowering: Lowering, node: Reduce, scope: Scope, name: str) -> Items:
    """Lanes accumulate on their own and meet once at the end, unless order matters."""
    builder, combiner = lowering.builder, combiner_of(node)
    tiled = [builder.axis_of[axis] for axis in node.axes if axis in builder.axis_of]
    kept = [builder.axis_of[index] for index in node.free if index in builder.axis_of]
    looped = [axis for axis in node.axes if not lowering.stage.tiles[axis].resident]

    def points(inner: Scope) -> tuple[Expr, Items]:
        values = tuple(lowering.typed(value, inner) for value in node.values)
        return all_of([inner.valid(node.axes), lowering.wide(node.filter, inner)]), values

    def in_order(inner: Scope) -> Items:
        values = masked(*points(inner), combiner)
        return _scan_tile(lowering, combiner, values, tiled[0], inner, name, totals=True)[1] if tiled else values

    def added(totals: Items, inner: Scope) -> Items:
        if not combiner.commutative:
            return _apply(lowering, combiner, totals, in_order(inner))
        # Choosing afterwards costs nothing, since the hardware predicates the step.
        keep, values = points(inner)
        rising = len(node.axes) == 1 and not any(isinstance(part, Scan) for part in walk(node))
        updates = _apply(lowering, combiner, totals, values, step=rising)
        return tuple(op("where", keep, update, total) for update, total in zip(updates, totals, strict=True))

    def accumulated(outer: Scope, axes: Sequence[Index], initial: Items) -> Items:
        with loop_over(lowering, outer, axes[0], node.children) as inner:
            lanes = [*kept, *tiled] if combiner.commutative else kept
            totals = tuple(builder.value(f"{name}_so_far", value.dtype, lanes) for value in node.values)
            updates = accumulated(inner, axes[1:], totals) if len(axes) > 1 else added(totals, inner)
            inner.carried += map(Carried, totals, initial, updates)
        return totals

    if not combiner.commutative:
        return accumulated(scope, looped, combiner.identity) if looped else in_order(scope)
    values = accumulated(scope, looped, combiner.identity) if looped else masked(*points(scope), combiner)
    return reduce_tile(lowering, combiner, values, tiled, scope, name)


def reduce_tile(
    lowering: Lowering,
    combiner: Combiner,
    values: Items,
    axes: Sequence[Axis],
    scope: Scope,
    name: str,
    *,
    each_thread: bool = False,
) -> Items:
    """The axes within a thread come first, so that little has to cross threads."""
    left = sorted(axes, key=lambda axis: (-axis.held, axis.stride))
    while left:
        axis = left.pop(0)
        kept = {*axes_in(*values), *left} - {axis}
        results = tuple(lowering.builder.value(name, value.dtype, kept) for value in values)
        scope.body.append(TileReduce(results, values, axis, function_of(lowering, combiner), each_thread))
        values = results
    return values


def lower_scan(lowering: Lowering, node: Scan, scope: Scope, name: str) -> Items:
    """Scans each tile, then puts the carry from the tiles before it in front."""
    builder, combiner = lowering.builder, combiner_of(node)
    looped = not lowering.stage.tiles[node.along].resident
    # Padding comes last, so it can reach a real point only in reverse.
    keep = scope.valid([node.along]) if node.reverse else TRUE
    results = totals = masked(keep, [lowering.typed(value, scope) for value in node.values], combiner)
    if axis := builder.axis_of.get(node.along):
        results, totals = _scan_tile(
            lowering, combiner, results, axis, scope, name, totals=looped, reverse=node.reverse
        )
    if not looped:
        return results
    assert node.along in scope.coordinates
    carry = tuple(builder.value(f"{name}_carry", total.dtype, axes_in(*totals)) for total in totals)
    scope.carried += map(Carried, carry, combiner.identity, _apply(lowering, combiner, carry, totals))
    return _apply(lowering, combiner, carry, results)


def _scan_tile(
    lowering: Lowering,
    combiner: Combiner,
    values: Items,
    axis: Axis,
    scope: Scope,
    name: str,
    *,
    totals: bool,
    reverse: bool = False,
) -> tuple[Items, Items]:
    builder, others = lowering.builder, axes_in(*values) - {axis}
    results = tuple(builder.value(f"{name}_tile", value.dtype, [*others, axis]) for value in values)
    last = tuple(builder.value(f"{name}_total", value.dtype, others) for value in values if totals)
    scope.body.append(TileScan(results, last, values, axis, function_of(lowering, combiner), reverse))
    return results, last


def _apply(lowering: Lowering, combiner: Combiner, earlier: Items, later: Items, *, step: bool = False) -> Items:
    scope = Scope()
    for side, values in enumerate((earlier, later)):
        scope.known |= {Argument(value.dtype, side, item): (value,) for item, value in enumerate(values)}
    return tuple(lowering.typed(result, scope) for result in (step and combiner.step) or combiner.results)


def function_of(lowering: Lowering, combiner: Combiner) -> Function:
    if combiner not in lowering.functions:
        builder = lowering.builder
        earlier, later = (tuple(builder.value(side, value.dtype) for value in combiner.identity) for side in "ab")
        name = builder.names.new(f"combine_{combiner.name}")
        lowering.functions[combiner] = Function(name, earlier, later, (), _apply(lowering, combiner, earlier, later))
    return lowering.functions[combiner]
