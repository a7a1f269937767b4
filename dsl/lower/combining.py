"""Reductions and scans, as loops that carry tiles and instructions that combine within one."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING

from dslc.dtypes import BOOL
from dslc.lower.arithmetic import cast
from dslc.lower.functions import Items, apply_combiner, function_of
from dslc.lower.leading import in_plain_passes
from dslc.lower.loops import loop_over
from dslc.lower.pairwise import PairedTotal, lower_paired_scan
from dslc.lower.scope import Scope
from dslc.plan.analysis.alignment import uniform_run
from dslc.plan.ir import Phase
from dslc.program.build import all_of, conjuncts, op
from dslc.program.combiners import combine, combiner_of, first_item, folds_each_pass, items, masked, simple
from dslc.program.expr import TRUE, Combiner, Const, Expr, Index, Reduce, Scan, walk
from dslc.program.poly import extent, may_wrap
from dslc.program.recurrences import input_items
from dslc.tile.ir import Axis, Carried, TileReduce, TileScan, Value, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering


def key_of(node: Reduce | Scan) -> Hashable:
    """Under which a scope knows all items of a tuple."""
    return "items", first_item(node)


def riders_for(lowering: Lowering, host: Phase | Reduce, scope: Scope) -> list[Reduce]:
    """Those that are still to make. A host that was hoisted out of a block's loop over tiles leaves some behind."""
    riders = (node for node in lowering.stage.riders.get(host, ()) if scope.binds(node.free))
    return [node for node in riders if key_of(node) not in scope.owner(node.free).known]


def lower_reduce(lowering: Lowering, node: Reduce, scope: Scope) -> Items:
    node = items(node)[0]
    looped = [axis for axis in node.axes if not lowering.stage.tiles[axis].resident]
    reduce_in_loops(lowering, [node, *riders_for(lowering, node, scope)], looped, scope)
    return scope.known[key_of(node)]


def reduce_in_loops(
    lowering: Lowering,
    nodes: Sequence[Reduce],
    looped: Sequence[Index],
    scope: Scope,
    roots: Sequence[Expr] = (),
    stores: Callable[[Scope], None] | None = None,
) -> None:
    """Makes reductions in one nest of loops, so that `scope` knows them. `stores` then adds those of `roots` to it."""
    sums = [_accumulator(lowering, node) for node in nodes]
    roots = [*roots, *(child for node in nodes for child in node.children)]

    def nest(outer: Scope, axes: Sequence[Index], initial: Sequence[Items]) -> list[Items]:
        with loop_over(lowering, outer, axes[0], roots, any_order=not nodes) as inner:
            totals = [each.new_totals() for each in sums]
            idle = {own[at] for node, own in zip(nodes, totals, strict=True) for at in input_items(combiner_of(node))}
            if len(axes) > 1:
                updates = nest(inner, axes[1:], totals)
            else:
                updates = [each.added(own, inner) for each, own in zip(sums, totals, strict=True)]
                if stores:
                    stores(inner)
            labels = (islice(_labels(node, "so_far"), len(own)) for node, own in zip(nodes, totals, strict=True))
            carried = map(Carried, chain(*totals), chain(*initial), chain(*updates), chain(*labels))
            inner.carried += (each for each in carried if each.value not in idle)
        return list(totals)

    identities = [each.initial for each in sums]
    for each, totals in zip(sums, nest(scope, looped, identities) if looped else [None], strict=True):
        scope.known[key_of(each.node)] = each.finished(totals, scope)


def _labels(node: Reduce | Scan, suffix: str) -> Iterator[str]:
    """For the items in turn, without end. Only a recurrence's have any, and its last is no state."""
    *states, started = combiner_of(node).item_names or [""]
    return cycle([*(name and f"{name}_{suffix}" for name in states), started])


def _accumulator(lowering: Lowering, node: Reduce) -> _Accumulator | PairedTotal:
    name = next(filter(None, map(lowering.names.get, items(node))), combiner_of(node).name)
    return (PairedTotal if combiner_of(node).paired else _Accumulator)(lowering, node, name)


class _Accumulator:
    """Lanes accumulate on their own and meet once at the end, unless order matters."""

    def __init__(self, lowering: Lowering, node: Reduce, name: str) -> None:
        self._lowering, self.node, self.combiner = lowering, node, combiner_of(node)
        axis_of = lowering.builder.axis_of
        self._name = name
        self.initial: Items = self.combiner.identity
        self._tiled = [axis_of[axis] for axis in node.axes if axis in axis_of]
        self._kept = [axis_of[index] for index in node.free if index in axis_of]
        self._held = [axis for axis in self._tiled if axis.held > 1]
        in_threads = bool(self._held) and not lowering.context.target.features.own_layout
        self._levels = in_threads and bool(self.combiner.levelled)
        self._folds = in_threads and sees_threads(lowering) and folds_each_pass(self.combiner)
        self._lanes = _across_threads(lowering, self._tiled) if self._levels or self._folds else self._tiled
        self._in_vectors = _masked_in_vectors(lowering, node)

    def new_totals(self) -> tuple[Value, ...]:
        lanes = [*self._kept, *self._lanes] if self.combiner.commutative else self._kept
        return tuple(self._lowering.builder.value(f"{self._name}_so_far", v.dtype, lanes) for v in self.node.values)

    def added(self, totals: Items, scope: Scope) -> Items:
        lowering, node, combiner = self._lowering, self.node, self.combiner
        if not combiner.commutative:
            return apply_combiner(lowering, combiner, totals, self._in_order(scope), step=not self._tiled, within=scope)
        if self._levels or self._folds:
            return apply_combiner(lowering, combiner, totals, self._of_tile(scope))
        # Choosing afterwards costs nothing, since the hardware predicates the step.
        keep, values = self._points(scope)
        rising = len(node.axes) == 1 and not any(isinstance(part, Scan) for part in walk(node))
        updates = apply_combiner(lowering, combiner, totals, values, step=rising and node.axes[0] not in scope.backward)
        return tuple(op("where", keep, update, total) for update, total in zip(updates, totals, strict=True))

    def finished(self, totals: Items | None, scope: Scope) -> Items:
        """`totals` is None if there was no loop."""
        if not self.combiner.commutative:
            if not totals and self.combiner.recurrent:
                return self.added(self.initial, scope)
            return totals or self._in_order(scope)
        values = totals or self._of_tile(scope)
        lanes = self._lanes if totals else self._once_masked(self._lanes)
        across = partial(reduce_tile, self._lowering, axes=lanes, scope=scope, name=self._name)
        is_shaped = self._lowering.builder.views is not None and bool(self._lanes)
        return (is_shaped and in_plain_passes(self.combiner, values, across)) or across(self.combiner, values)

    def _of_tile(self, scope: Scope) -> Items:
        """What one tile gives each lane."""
        if self._levels:
            return self._levelled(scope)
        keep, values = self._points(scope)
        if self._folds:
            return self._of_thread(self.combiner, keep, values, scope, "own")
        return self._masked(self.combiner, keep, values, scope)

    def _of_thread(self, combiner: Combiner, keep: Expr, values: Items, scope: Scope, name: str) -> Items:
        values = self._masked(combiner, keep, values, scope)
        held = [axis for axis in self._once_masked(self._held) if axis.held > 1]
        return reduce_tile(self._lowering, combiner, values, held, scope, f"{self._name}_{name}", each_thread=True)

    def _masked(self, combiner: Combiner, keep: Expr, values: Items, scope: Scope) -> Items:
        """With the identity for the points that do not count. A vector with one mask is combined first."""
        if axis := self._in_vectors:
            [keep] = self._of_vectors(simple("any", BOOL), (keep,), axis, scope) if axis in axes_in(keep) else [keep]
            values = self._of_vectors(combiner, values, axis, scope)
        return masked(keep, values, combiner)

    def _of_vectors(self, combiner: Combiner, values: Items, axis: Axis, scope: Scope) -> Items:
        builder = self._lowering.builder
        into = builder.vectors_of(axis) if axis.registers > 1 else None
        kept = [*axes_in(*values) - {axis}, *filter(None, [into])]
        results = tuple(builder.value(f"{self._name}_vector", value.dtype, kept) for value in values)
        function = function_of(self._lowering, combiner)
        scope.body.append(TileReduce(results, values, axis, function, each_thread=True, into=into))
        return results

    def _once_masked(self, axes: Sequence[Axis]) -> list[Axis]:
        """What `_masked` leaves of these axes."""
        builder, whole = self._lowering.builder, self._in_vectors
        if whole is None or whole not in axes:
            return list(axes)
        left = [builder.vectors_of(whole)] if whole.registers > 1 else _across_threads(self._lowering, [whole])
        return [part for axis in axes for part in (left if axis == whole else [axis])]

    def _levelled(self, scope: Scope) -> Items:
        """The exponential sum of a thread's own points: first their maximum, and then plain sums below it."""
        form, (keep, given), dtype = self.combiner.levelled, self._points(scope), self.node.values[0].dtype
        assert form
        own = partial(self._of_thread, scope=scope)
        [any_point] = counts = (op("and", keep, op("ne", given[1], 0)),)
        if not self._in_vectors:
            value, weight, *others = masked(keep, given, self.combiner)
            # Padding lies infinitely far below, and needs no second mask.
            keep, given = TRUE, (value, given[1] if isinstance(given[1], Const) and not others else weight, *others)
        [top] = own(simple("max", dtype), keep, given[:1], name="top")
        if axes_in(*counts):
            [any_point] = own(simple("any", BOOL), TRUE, counts, name="any")
        total, *rest = own(form.combiner, keep, combine(form.items, [top], given), name="own")
        # Beside an infinite maximum the terms are NaN, and all that matters is whether there were any.
        finite = op("lt", op("abs", top), math.inf)
        defined = (op("where", op("or", finite, op("not", op("isnan", each))), each, 0) for each in rest)
        return top, op("where", finite, total, cast(any_point, dtype)), *defined

    def _points(self, scope: Scope) -> tuple[Expr, Items]:
        values = tuple(self._lowering.typed(value, scope) for value in self.node.values)
        return all_of([scope.valid(self.node.axes), self._lowering.wide(self.node.filter, scope)]), values

    def _in_order(self, scope: Scope) -> Items:
        values = masked(*self._points(scope), self.combiner)
        if not self._tiled:
            return values
        return _scan_tile(self._lowering, self.combiner, values, self._tiled[0], scope, self._name, totals=True)[1]


def _masked_in_vectors(lowering: Lowering, node: Reduce) -> Axis | None:
    """An axis whose vectors count whole or not at all, if some points of a reduction do not count."""
    tiles, context = lowering.stage.tiles, lowering.context
    if not sees_threads(lowering) or (node.filter == TRUE and all(tiles[index].full for index in node.axes)):
        return None
    for index in node.axes:
        run = math.gcd(context.facts.multiple(extent(index)), uniform_run(conjuncts(node.filter), index, context))
        if tiles[index].vector > 2 and run % tiles[index].vector == 0 and not may_wrap(index):
            return lowering.builder.axis_of[index]
    return None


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
    held = [axis for axis in axes if axis.held > 1]
    if sum(axis.threads > 1 for axis in held) > 1 and not each_thread and sees_threads(lowering):
        values = reduce_tile(lowering, combiner, values, held, scope, name, each_thread=True)
        axes = _across_threads(lowering, axes)
    left = sorted(axes, key=lambda axis: (axis.threads > 1, -axis.held, axis.stride))
    while left:
        axis = left.pop(0)
        kept = {*axes_in(*values), *left} - {axis}
        results = tuple(lowering.builder.value(name, value.dtype, kept) for value in values)
        scope.body.append(TileReduce(results, values, axis, function_of(lowering, combiner), each_thread))
        values = results
    return values


def sees_threads(lowering: Lowering) -> bool:
    return not lowering.context.target.features.own_layout and lowering.builder.views is None


def _across_threads(lowering: Lowering, axes: Sequence[Axis]) -> list[Axis]:
    """What is left of these axes once each thread has combined its own positions."""
    return [lowering.builder.threads_of(axis) if axis.held > 1 else axis for axis in axes if axis.threads > 1]


def lower_scan(lowering: Lowering, node: Scan, scope: Scope, name: str) -> Items:
    """Scans each tile, then puts the carry from the tiles before it in front."""
    builder, combiner = lowering.builder, combiner_of(node)
    if combiner.paired:
        return lower_paired_scan(lowering, node, scope, name)
    looped = not lowering.stage.tiles[node.along].resident
    # Padding comes last, so it can reach a real point only in reverse.
    keep = scope.valid([node.along]) if node.reverse else TRUE
    results = totals = masked(keep, [lowering.typed(value, scope) for value in node.values], combiner)
    axis = builder.axis_of.get(node.along)
    if axis and combiner.step and (axis.vector > 1 or axis.threads == 1) and sees_threads(lowering):
        return _scan_in_steps(lowering, node, results, axis, scope, name)
    if axis:
        results, totals = _scan_tile(
            lowering, combiner, results, axis, scope, name, totals=looped, reverse=node.reverse
        )
    if not looped:
        return apply_combiner(lowering, combiner, combiner.identity, results) if combiner.recurrent else results
    assert node.along in scope.coordinates
    carry = tuple(builder.value(f"{name}_carry", total.dtype, axes_in(*totals)) for total in totals)
    after = apply_combiner(lowering, combiner, carry, totals, step=axis is None, within=scope)
    needed = set(walk(*after) if combiner.recurrent else carry)
    carried = map(Carried, carry, combiner.identity, after, _labels(node, "carry"))
    scope.carried += (each for each in carried if each.value in needed)
    if axis is None:
        return carry if node.exclusive else after
    return apply_combiner(lowering, combiner, carry, results)


def _scan_in_steps(lowering: Lowering, node: Scan, values: Items, axis: Axis, scope: Scope, name: str) -> Items:
    """The carry goes into the tile's scan, so that each point needs only the combiner's cheaper step."""
    builder, combiner, others = lowering.builder, combiner_of(node), axes_in(*values) - {axis}
    results = tuple(builder.value(name, value.dtype, [*others, axis]) for value in values)
    before: Items = combiner.identity
    totals: tuple[Value, ...] = ()
    if not lowering.stage.tiles[node.along].resident:
        before = carry = tuple(builder.value(f"{name}_carry", value.dtype, others) for value in values)
        totals = tuple(builder.value(f"{name}_total", value.dtype, others) for value in values)
        scope.carried += map(Carried, carry, combiner.identity, totals)
    step = function_of(lowering, replace(combiner, name=f"{combiner.name}_step", results=combiner.step))
    function = function_of(lowering, combiner)
    scope.body.append(TileScan(results, totals, values, axis, function, node.reverse, step, before))
    return results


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
