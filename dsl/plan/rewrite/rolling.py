"""Lets threads walk along a slow axis, a stretch each, and keep their windows in registers as they go.

A walk loads each row once, and computes the temporaries that feed its windows instead of reading them. It starts
early enough to fill its windows. Statements that walk alike share a launch, and with it all of their values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from dslc.plan.analysis.accesses import arithmetic, fastest_overall, least_bytes, most_points, power_above
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.ir import name_of
from dslc.plan.rewrite.delays import FARTHEST, Lagged, Streams, Walk, place_of
from dslc.plan.rewrite.fills import drop_dead_stores
from dslc.plan.rewrite.split import pieces
from dslc.plan.rewrite.streams import Point, slow_axes, streams_in, taps
from dslc.plan.schedule import Option
from dslc.program.build import all_of, op
from dslc.program.combiners import combiner_of, masked
from dslc.program.expr import TRUE, Expr, Index, Reduce, Scan, Tensor, rewriter
from dslc.program.ir import Statement, reads_in
from dslc.program.poly import extent
from dslc.program.simplify import Rewrite, normal

_NOT = "no"
_LONGEST_STRETCH = 1 << 12
_OFFERED = 2  # lengths
_COLUMNS = 2048  # that keep a multiprocessor busy
_USUAL_COPIES = 4  # with which neighbouring points share their work in a launch that does not walk
_WAITING = 1.15  # a walk has fewer loads in flight
_OVERHEAD = 1.5  # instructions that are issued for each one of arithmetic


@dataclass(frozen=True)
class _Walker:
    """A statement, with its value at each of its taps."""

    store: Statement
    axis: Index
    walk: Walk
    values: list[tuple[Point, Lagged]]

    @property
    def warm_up(self) -> int:
        return max(lagged.warm_up for _, lagged in self.values)


@dataclass
class _Party:
    """Statements that walk together."""

    walkers: list[_Walker] = field(default_factory=list)
    written: set[Tensor] = field(default_factory=set)  # since the first of them

    @property
    def values(self) -> list[Lagged]:
        return [lagged for walker in self.walkers for _, lagged in walker.values]

    @property
    def first(self) -> int:
        """The position of the first pass, from the start of a stretch."""
        return min(lagged.lag - lagged.warm_up for lagged in self.values)

    @property
    def halo(self) -> int:
        """The passes beyond one for each point."""
        return max(lagged.lag for lagged in self.values) - self.first


def roll_windows(statements: list[Statement], context: Context) -> list[Statement]:
    streams = streams_in(statements, context)
    rolled: dict[Statement, list[Statement]] = {}
    for party in _parties(statements, streams, context) if streams.sliding else ():
        leader = party.walkers[0]
        site = f"roll {name_of(leader.store)} along {leader.axis.name}"
        length = context.choose(site, _options(party, statements, context), _is_length)
        if isinstance(length, int):
            stretches = _Stretches(party, length, context)
            rolled |= {walker.store: stretches.statements(walker) for walker in party.walkers}
    return [new for store in statements for new in rolled.get(store, [store])]


def _is_length(option: Option) -> bool:
    return type(option) is int and 1 <= option <= _LONGEST_STRETCH


def _parties(statements: Sequence[Statement], streams: Streams, context: Context) -> list[_Party]:
    walks: dict[tuple[Expr, Expr], Walk] = {}
    parties: list[_Party] = []
    for store in statements:
        found = []
        for axis in (axis for axis in slow_axes(store, context) if _may_lead(store, axis, streams)):
            if (axis.start, axis.stop) not in walks:
                walks[axis.start, axis.stop] = Walk(axis, streams, context)
            found.append(_walker(store, axis, walks[axis.start, axis.stop], context))
        if walker := max(filter(None, found), key=lambda walker: walker.warm_up, default=None):
            needed = {read.tensor for read in reads_in(*(replace(store, value=v.value) for _, v in walker.values))}
            last = parties[-1] if parties else None
            if not (last and last.walkers[0].walk is walker.walk and last.written.isdisjoint(needed)):
                parties.append(_Party())
            parties[-1].walkers.append(walker)
        if parties:
            parties[-1].written.add(store.tensor)
    return parties


def _may_lead(store: Statement, axis: Index, streams: Streams) -> bool:
    """Whether a statement has a window along an axis, and is no temporary that its readers' walks compute."""
    if any(axis in at.free and (store.tensor, dim) in streams.producers for dim, at in enumerate(store.subscripts)):
        return False
    places = ((read.tensor, place[0]) for read in reads_in(store) if (place := place_of(read, axis)))
    return any(place in streams.sliding or place in streams.producers for place in places)


def _walker(store: Statement, axis: Index, walk: Walk, context: Context) -> _Walker | None:
    value = store.value
    if isinstance(value, Reduce):
        (value,) = masked(value.filter, value.values, combiner_of(value))
    values = []
    for point in taps(store, context):
        lagged = walk.lagged(context.substitution({**point, axis: walk.position})(value))
        if lagged is None or abs(lagged.lag) + lagged.warm_up > 4 * FARTHEST:
            return None
        values.append((point, lagged))
    walker = _Walker(store, axis, walk, values)
    return walker if walker.warm_up else None


def _options(party: _Party, statements: list[Statement], context: Context) -> dict[int | str, Work]:
    card, leader, stores = context.target.card, party.walkers[0], [walker.store for walker in party.walkers]
    walking = {w.store: [replace(w.store, value=lagged.value) for _, lagged in w.values] for w in party.walkers}
    left = drop_dead_stores([new for store in statements for new in walking.get(store, [store])], context)
    needed = {store.tensor for store in left}
    absorbed = [store for store in statements if store.tensor not in needed]
    sums = sum(len(walker.values) for walker in party.walkers if isinstance(walker.store.value, Reduce))

    def work(size: float, instructions: float) -> Work:
        """Memory and arithmetic overlap."""
        return Work(math.hypot(size, _OVERHEAD * instructions / card.instructions_per_byte))

    def size_of(some: Sequence[Statement]) -> int:
        return sum(least_bytes(some, context.estimate, temporaries=True))

    together = size_of([*absorbed, *stores]) - sum(context.elements(s.tensor) * s.tensor.dtype.size for s in absorbed)
    apart = sum(size_of([store]) for store in (*absorbed, *stores))
    points = most_points(leader.store, context) // len(leader.values)
    shared = _arithmetic_together(party)
    unshared = sum(most_points(store, context) * arithmetic(store.value) for store in (*absorbed, *stores))
    plain = points * shared + (unshared - points * shared) / _USUAL_COPIES

    def walked(length: int) -> Work:
        stretches = -(-context.length(leader.axis) // length)
        passes = stretches * (length + party.halo) / context.length(leader.axis)
        wave = card.multiprocessors * _COLUMNS * length / points  # as a share of the work; the last one is not full
        idle = max(wave, 1 + wave / 4) * _WAITING
        return work((together * passes + 8 * sums * points / length) * idle, points * passes * shared * idle)

    lengths = [1 << bits for bits in range(2, min(power_above(context.length(leader.axis)), 512).bit_length())]
    best = sorted(lengths or [4], key=lambda length: walked(length).bytes)[:_OFFERED]
    return {_NOT: work(apart, plain), **{length: walked(length) for length in best}}


def _arithmetic_together(party: _Party) -> int:
    """Statements name their indices apart, so the costliest stands for what they share."""
    costs = [arithmetic(*(lagged.value for _, lagged in walker.values)) for walker in party.walkers]
    return max(costs) + 2 * (len(party.values) - 1)


class _Stretches:
    """Makes a party's statements run over stretches, and over the passes of each."""

    def __init__(self, party: _Party, length: int, context: Context) -> None:
        self._context, self._length, self._first = context, length, party.first
        leader = party.walkers[0]
        self._stretch, within, point, _ = pieces(leader.axis, length, context)
        self._pass = context.index(leader.axis.name, length + party.halo)
        self._position = context.substitution({within: context.op("add", self._pass, party.first)})(point)
        self._placed = rewriter(self._along_passes, {leader.walk.position: self._position})

    def _along_passes(self, node: Expr) -> Expr:
        return replace(node, along=self._pass) if isinstance(node, Scan) else normal(node, self._context.facts)

    def _point(self, axis: Index, lag: int) -> tuple[Rewrite, Expr]:
        """What puts in the point that a pass has the result for, and whether that point is the stretch's own."""
        context = self._context
        point, passed = context.op("sub", self._position, lag), context.op("add", self._pass, self._first - lag)
        tests = op("ge", passed, 0), op("lt", passed, self._length), op("lt", point, axis.stop)
        real = all_of(test for test in tests if not context.facts.holds(test))
        return context.substitution({axis: point}), real

    def statements(self, walker: _Walker) -> list[Statement]:
        store = walker.store
        if isinstance(store.value, Reduce):
            return self._reduced(walker, store.value)
        ((_, lagged),) = walker.values
        move, real = self._point(walker.axis, lagged.lag)
        axes = [new for own in store.axes for new in ((self._stretch, self._pass) if own == walker.axis else [own])]
        subscripts, guard = tuple(map(move, store.subscripts)), all_of([real, move(store.guard)])
        return [replace(store, axes=tuple(axes), subscripts=subscripts, value=self._placed(lagged.value), guard=guard)]

    def _reduced(self, walker: _Walker, node: Reduce) -> list[Statement]:
        """Each thread keeps the total of its own walk, and a last statement combines those."""
        context, store, tapped = self._context, walker.store, walker.values[0][0]
        rest = (self._stretch, *(axis for axis in node.axes if axis != walker.axis))
        fastest = fastest_overall([store], context)
        axes = sorted([*rest, *store.axes], key=lambda axis: (axis not in tapped, axis == fastest))
        totals = context.scratch(f"{store.tensor.name}_part", node.dtype, [extent(axis) for axis in axes])
        subscripts = [context.op("sub", axis, axis.start) for axis in axes]
        parts = []
        for version, (point, lagged) in enumerate(walker.values, 1):
            real = self._point(walker.axis, lagged.lag)[1]
            total = replace(node, axes=(self._pass,), values=(self._placed(lagged.value),), filter=real)
            own, place = axes[len(tapped) :], list(map(context.substitution(point), subscripts))
            parts.append(plain_store(totals, version, own, place, total, store.span, store.text))
        total = replace(node, axes=rest, values=(plain_read(totals, len(parts), subscripts),), filter=TRUE)
        return [*parts, replace(store, value=total)]
