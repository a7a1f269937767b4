"""The fixed order of a `paired` Combiner: within a tile, and from one tile of a loop to the next."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

from dslc.lower.arithmetic import common, convert, index_op
from dslc.lower.functions import Items, apply_combiner, function_of
from dslc.lower.loops import type_of
from dslc.lower.scope import Scope
from dslc.plan.analysis.accesses import power_above
from dslc.program.build import all_of, bits_of, const, from_bits, op
from dslc.program.combiners import Items as Operands
from dslc.program.combiners import combiner_from, combiner_of, is_symmetric, masked
from dslc.program.expr import TRUE, Combiner, Const, Expr, Index, Reduce, Scan
from dslc.program.poly import extent, may_wrap
from dslc.tile.ir import Axis, Carried, Position, Repeat, TileReduce, Value, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering


class PairedTotal:
    """A reduction, as `reduce_in_loops` makes it."""

    def __init__(self, lowering: Lowering, node: Reduce, name: str) -> None:
        (self._index,), self.node = node.axes, node
        self._lowering, self._name, self._combiner = lowering, name, combiner_of(node)
        self._stack = _Stack(lowering, self._combiner, self._index, reverse=False)
        self.initial: Items = (
            const(0, type_of(lowering, self._index)),
            *self._combiner.identity * (self._stack.depth + 1),
        )

    def new_totals(self) -> tuple[Value, ...]:
        """The latest tile's place and total, and then the stack."""
        builder, (place, *starts) = self._lowering.builder, self.initial
        kept = [builder.axis_of[index] for index in self.node.free if index in builder.axis_of]
        totals = (builder.value(f"{self._name}_so_far", start.dtype, kept) for start in starts)
        return builder.value(f"{self._name}_place", place.dtype), *totals

    def added(self, totals: Items, scope: Scope) -> Items:
        assert self._index not in scope.backward
        place, total = convert(self._stack.place(scope), totals[0].dtype), self._of_tile(scope)
        return (place, *total, *self._stack.pushed(totals[1 + len(total) :], total, place))

    def finished(self, totals: Items | None, scope: Scope) -> Items:
        if not totals:
            return self._of_tile(scope)
        end = 1 + len(self._combiner.identity)
        return self._stack.closed(totals[end:], totals[1:end], totals[0])

    def _of_tile(self, scope: Scope) -> Items:
        lowering, combiner = self._lowering, self._combiner
        values = tuple(lowering.typed(value, scope) for value in self.node.values)
        tree, axis = _Tree(lowering, scope, self._name), lowering.builder.axis_of.get(self._index)
        keep = all_of([scope.valid([self._index]), lowering.wide(self.node.filter, scope)])
        if axis and (run := self._whole_run(axis)) > 1:
            for _ in range(run.bit_length() - 1):
                assert axis
                values, axis = tree.raised(combiner, values, axis)
            first = index_op(
                "add", scope.coordinate(self._index).first, index_op("mul", Position(axis), run) if axis else 0
            )
            keep = op("lt", *common(first, lowering.wide(self._index.stop, scope)))
        values = masked(keep, values, combiner)
        while axis:
            values, axis = tree.raised(combiner, values, axis)
        return values

    def _whole_run(self, axis: Axis) -> int:
        """How many of a thread's neighbouring points are all within the range or all beyond it, and share a mask."""
        lowering, index = self._lowering, self._index
        if lowering.stage.tiles[index].full or self.node.filter != TRUE or may_wrap(index):
            return 1
        return math.gcd(axis.vector, lowering.context.facts.multiple(extent(index)))


def lower_paired_scan(lowering: Lowering, node: Scan, scope: Scope, name: str) -> Items:
    """Goes up the tile's tree for the totals of its runs, and then down again with all that lies before each."""
    combiner, tree = combiner_of(node), _Tree(lowering, scope, name)
    keep = scope.valid([node.along]) if node.reverse else TRUE
    points = total = masked(keep, [lowering.typed(value, scope) for value in node.values], combiner)
    firsts: list[tuple[Axis, Items]] = []
    for axis in tree.axes(node.along):
        first, second = tree.sides(total, axis)[:: -1 if node.reverse else 1]
        total = apply_combiner(lowering, combiner, first, second, step=not firsts)
        firsts.append((axis, first))
    before: Items = tuple(lowering.typed(value, scope) for value in node.seed) or combiner.identity
    if not lowering.stage.tiles[node.along].resident:
        assert node.along in scope.coordinates
        stack = _Stack(lowering, combiner, node.along, reverse=node.reverse)
        initial = combiner.identity * stack.depth
        held = tuple(
            known or lowering.builder.value(f"{name}_carry", start.dtype, axes_in(*total))
            for start, known in zip(initial, stack.constants(total), strict=True)
        )
        updates = zip(held, initial, stack.pushed(held, total, stack.place(scope)), strict=True)
        scope.carried += (Carried(value, start, update) for value, start, update in updates if isinstance(value, Value))
        before = stack.folded(before, held, stack.place(scope))
    for axis, first in reversed(firsts):
        is_second = op("eq", op("and", Position(axis), 1), int(not node.reverse))
        after_first = apply_combiner(lowering, combiner, before, first, step=axis == firsts[0][0])
        before = _chosen(is_second, tree.repeated(after_first, axis), tree.repeated(before, axis))
    return before if node.exclusive else apply_combiner(lowering, combiner, before, points, step=True)


def _chosen(condition: Expr, chosen: Items, other: Items) -> Items:
    return tuple(op("where", condition, *pair) for pair in zip(chosen, other, strict=True))


class _Tree:
    """The levels of one tile. Each has an axis of half the size of the one below."""

    def __init__(self, lowering: Lowering, scope: Scope, name: str) -> None:
        self._lowering, self._builder, self._scope, self._name = lowering, lowering.builder, scope, name

    def axes(self, index: Index) -> Iterable[Axis]:
        axis = self._builder.axis_of.get(index)
        while axis:
            yield axis
            axis = self._builder.half(axis)

    def raised(self, combiner: Combiner, values: Items, axis: Axis) -> tuple[Items, Axis | None]:
        """The totals of a higher level, and its axis. Threads meet for as many levels at once as they can."""
        sees_threads = not self._lowering.context.target.features.own_layout and self._builder.views is None
        levels = axis.joint_levels if sees_threads else 1
        if axis.pairs_threads and axis.threads > self._lowering.stage.threads:  # in a cluster
            levels = axis.threads.bit_length() - 1
        if levels > 1 or is_symmetric(combiner):
            return self._halved(combiner, values, axis, levels), self._above(axis, levels)
        return apply_combiner(self._lowering, combiner, *self.sides(values, axis)), self._above(axis, 1)

    def _above(self, axis: Axis, levels: int) -> Axis | None:
        half = self._builder.half(axis)
        return self._above(half, levels - 1) if half and levels > 1 else half

    def _halved(self, combiner: Combiner, values: Items, axis: Axis, levels: int = 1) -> Items:
        above, function = self._above(axis, levels), function_of(self._lowering, combiner)
        kept = axes_in(*values) - {axis} | ({above} if above else set())
        results = tuple(self._builder.value(f"{self._name}_pairs", value.dtype, kept) for value in values)
        self._scope.body.append(TileReduce(results, values, axis, function, into=above, levels=levels))
        return results

    def sides(self, values: Items, axis: Axis) -> tuple[Items, Items]:
        """The values at the even positions, and those at the odd ones. Joining bits with zeros keeps them all."""
        varying = [value for value in dict.fromkeys(values) if axis in axes_in(value)]
        wanted = [(side, value) for side in (0, 1) for value in varying]
        alone = tuple(op("where", op("eq", op("and", Position(axis), 1), s), bits_of(value), 0) for s, value in wanted)
        joined = self._halved(_bitwise_or(alone), alone, axis) if alone else ()
        found = {
            (side, value): from_bits(bits, value.dtype) for (side, value), bits in zip(wanted, joined, strict=True)
        }
        even, odd = (tuple(found.get((side, value), value) for value in values) for side in (0, 1))
        return even, odd

    def repeated(self, values: Items, axis: Axis) -> Items:
        """From the level above `axis`, for both positions of each pair."""
        half, results = self._builder.half(axis), list(values)
        for item, value in enumerate(values):
            if half and half in (own := axes_in(value)):
                results[item] = result = self._builder.value(f"{self._name}_before", value.dtype, own ^ {half, axis})
                self._scope.body.append(Repeat(result, value, axis, half))
        return tuple(results)


def _bitwise_or(bits: Items) -> Combiner:
    def results(a: Operands, b: Operands) -> Operands:
        return [op("or", *pair) for pair in zip(a, b, strict=True)]

    return combiner_from("bits", [(0, each.dtype) for each in bits], results, commutative=True)


class _Stack:
    """What a loop holds: for each level above the tile, the latest total of a run that comes first in its pair.

    If the range can be longer than one tree, the total of the finished trees comes last.
    """

    def __init__(self, lowering: Lowering, combiner: Combiner, index: Index, *, reverse: bool) -> None:
        self._lowering, self._combiner, self._index, self._reverse = lowering, combiner, index, reverse
        longest, size = lowering.context.longest(index), lowering.stage.tiles[index].size
        reach = power_above(longest) if longest and longest <= combiner.paired else None
        self._runs = [1 << bit for bit in range(size.bit_length() - 1, (reach or combiner.paired).bit_length() - 1)]
        self._has_trees = reach is None
        self.depth = len(self._runs) + self._has_trees

    def place(self, scope: Scope) -> Expr:
        """Of the current tile's first point, from the start of the range."""
        start = self._lowering.wide(self._index.start, scope)
        return index_op("sub", *common(scope.coordinate(self._index).first, start))

    def _levels(self, held: Items, place: Expr) -> tuple[list[tuple[Expr, Items]], Items | None]:
        """Each level's total, with whether the tile at `place` comes after it. Then the finished trees'."""
        count = len(self._combiner.identity)
        tests = [op("eq" if self._reverse else "ne", op("and", place, run), 0) for run in self._runs]
        totals = [held[at : at + count] for at in range(0, len(held), count)]
        return list(zip(tests, totals, strict=False)), totals[-1] if self._has_trees else None

    def constants(self, total: Items) -> list[Const | None]:
        """For each held item, its value if all runs have the same, as the flag that they have points is."""
        pairs = zip(total, self._joined(total, total), strict=True)
        same = [item if isinstance(item, Const) and item == twice else None for item, twice in pairs]
        return same * len(self._runs) + [None] * len(same) * self._has_trees

    def pushed(self, held: Items, total: Items, place: Expr) -> Items:
        """What is held after a tile with this total. Only the level of the longest run that it ends changes."""
        levels, trees = self._levels(held, place)
        updates, ends_run = [], TRUE
        for follows, first in levels:
            updates.append(_chosen(op("and", ends_run, op("not", follows)), total, first))
            total, ends_run = self._joined(first, total), op("and", ends_run, follows)
        if trees:
            updates.append(_chosen(ends_run, self._joined(trees, total), trees))
        return tuple(chain(*updates))

    def closed(self, held: Items, total: Items, place: Expr) -> Items:
        """The total of all tiles, once the last one has been pushed."""
        levels, trees = self._levels(held, place)
        for follows, first in levels:
            total = _chosen(follows, self._joined(first, total), total)
        return _chosen(all_of(follows for follows, _ in levels), trees, self._joined(trees, total)) if trees else total

    def folded(self, seed: Items, held: Items, place: Expr) -> Items:
        """All that lies before the tile at `place`."""
        levels, trees = self._levels(held, place)
        before = trees or seed
        for follows, first in reversed(levels):
            before = _chosen(follows, self._joined(before, first), before)
        return before

    def _joined(self, earlier: Items, later: Items) -> Items:
        return apply_combiner(self._lowering, self._combiner, earlier, later)
