"""A replay is a scan over one short chunk, from a stored state. Each launch writes its steps out, one by one.

The chunk's states are then a thread's registers, so replays that run opposite ways need no loop and no memory.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import TypeGuard

from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.program.build import const
from dslc.program.combiners import Items, combine, combiner_of, fixed_points, masked
from dslc.program.expr import Combiner, Exchange, Expr, Index, Reduce, Scan, walk
from dslc.program.ir import nodes_in
from dslc.program.simplify import normal


def is_replay(node: Expr) -> TypeGuard[Scan]:
    return isinstance(node, Scan) and bool(node.seed) and combiner_of(node).serial


def replays_fit(nodes: Sequence[Expr]) -> bool:
    """Whether all else that these nodes do along the replays' indices can be written out too."""
    replayed = {node.along for node in nodes if is_replay(node)}

    def fits(node: Expr) -> bool:
        match node:
            case Scan():
                return is_replay(node) or node.along not in replayed
            case Reduce():
                return replayed.isdisjoint(node.axes) or (len(node.axes) == 1 and not combiner_of(node).serial)
            case Index():
                return replayed.isdisjoint(node.free - {node})
        return True

    return not replayed or all(map(fits, nodes))


def write_out_replays(group: Group, context: Context) -> Group:
    return replace(group, phases=tuple(_written_out(phase, context) for phase in group.phases))


def _written_out(phase: Phase, context: Context) -> Phase:
    while replay := next(filter(is_replay, nodes_in(*phase.statements)), None):
        axis, statements = replay.along, []
        steps = Steps(axis, context)
        for store in phase.statements:
            rest = replace(store, axes=tuple(own for own in store.axes if own != axis))
            count = steps.count if axis in store.axes else 1
            statements += [rest.map(partial(steps.at, step)) for step in range(count)]
        phase = Phase(tuple(own for own in phase.inner if own != axis), tuple(statements))
    return phase


class Steps:
    """Expressions at each value of a chunk's index."""

    def __init__(self, axis: Index, context: Context) -> None:
        self._axis, self._facts, self.count = axis, context.facts, fixed_points([axis]) or 0
        self._copies: dict[Expr, Sequence[Expr]] = {axis: [const(step) for step in range(self.count)]}

    def at(self, step: int, root: Expr) -> Expr:
        for node in list(walk(root, stop=self._copies.__contains__)):
            if node not in self._copies:
                self._copies[node] = self._copied(node)
        return self._copies[root][step]

    def points(self, values: Items, *, reverse: bool = False) -> Sequence[Items]:
        return [[self.at(step, value) for value in values] for step in range(self.count)][:: -1 if reverse else 1]

    def _copied(self, node: Expr) -> Sequence[Expr]:
        match node:
            case Scan(along=self._axis):
                points = self.points(node.values, reverse=node.reverse)
                states = _states(node, [self.at(0, value) for value in node.seed], points)
                return [state[node.item] for state in states][:: -1 if node.reverse else 1]
            case Reduce(axes=(self._axis,)):
                combiner = combiner_of(node)
                points = [masked(keep, values, combiner) for keep, *values in self.points((node.filter, *node.values))]
                return [_tree(combiner, points)[node.item]] * self.count
            case Exchange(along=self._axis):
                partners = (node.bits if node.fixed else step ^ node.bits for step in range(self.count))
                return [self.at(partner, node.value) for partner in partners]
        varies = self._axis in node.free
        made = [normal(node.map(partial(self.at, step)), self._facts) for step in range(self.count if varies else 1)]
        return made if varies else made * self.count


def total_of(combiner: Combiner, points: Sequence[Items]) -> Items:
    """Of a chunk's points, in the order in which a scan meets them."""
    if combiner.paired:
        return _tree(combiner, points)
    return reduce(partial(combine, combiner.step or combiner.results), points)


def _states(replay: Scan, seed: Items, points: Sequence[Items]) -> list[Items]:
    combiner = combiner_of(replay)
    step = partial(combine, combiner.step or combiner.results)
    before = _before_each(combiner, seed, points) if combiner.paired else [*accumulate(points[:-1], step, initial=seed)]
    return before if replay.exclusive else list(map(step, before, points))


def _before_each(combiner: Combiner, seed: Items, points: Sequence[Items]) -> list[Items]:
    """In the fixed order: the aligned runs before a point, from the longest to the shortest."""
    if not (half := len(points) // 2):
        return [seed]
    middle = combine(combiner.results, seed, _tree(combiner, points[:half]))
    return [*_before_each(combiner, seed, points[:half]), *_before_each(combiner, middle, points[half:])]


def _tree(combiner: Combiner, points: Sequence[Items]) -> Items:
    if not (half := len(points) // 2):
        return points[0]
    return combine(combiner.results, _tree(combiner, points[:half]), _tree(combiner, points[half:]))
