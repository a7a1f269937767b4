"""Gives a thread several neighbouring points as separate expressions, so that what they have in common is shared.

Across rows, this shares a window's loads or costly arithmetic. Along a row, it lines up shifted, repeated or
interleaved accesses into wide ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from dslc.plan.alignment import widest
from dslc.plan.amortize import amortizing_copies
from dslc.plan.combiners import Items, combine, combiner_of, exclusive, items, masked
from dslc.plan.context import Context
from dslc.plan.cost import accesses, fastest_overall, power_below
from dslc.plan.ir import Group, Phase
from dslc.plan.split import moved, pieces
from dslc.plan.survey import MANY_SCANS
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import const
from dslc.program.expr import TRUE, Expr, Index, Op, Read, Reduce, Scan, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import extent, poly
from dslc.program.simplify import Rewrite, normalizer

_MOST_NODES = 2400  # after unrolling, which bounds compile time and registers
_WIDE_WINDOW = 3  # offsets along a row from which wide loads pay for the longer code
_TALL_WINDOW = 7
_SHORT_STEPS = (2, 4, 8)
_SCAN_STEPS = 8
_STEPS_OF_MANY_SCANS = 2  # more would spill
_LEAST_THREADS = 256  # a multiprocessor, which unrolling must leave


def unroll_neighbours(group: Group, context: Context) -> tuple[Group, list[str]]:
    """The group, and a note on each unrolling."""
    nodes = nodes_in(*group.statements)
    if any(isinstance(node, Index) and not is_rectangular(node) for node in nodes):
        return group, []
    if scans := [node for node in nodes if isinstance(node, Scan)]:
        copies, along = _scan_steps(group, scans, context), scans[0].along
        if copies == 1:
            return group, []
        note = f"a thread scans {copies} values of {along.name} itself"
        return _unrolled_scans(group, along, copies, context), [note]
    return _unrolled_points(group, context)


def _scan_steps(group: Group, scans: Sequence[Scan], context: Context) -> int:
    """Only for scans down columns. Many of them take their steps as a tile, unless the backend would spread that."""
    nodes, along, many = nodes_in(*group.statements), scans[0].along, len(scans) >= MANY_SCANS
    steps = int((_STEPS_OF_MANY_SCANS if many else _SCAN_STEPS) * 2.0**context.target.tuning.work)
    alike = len({(scan.along, scan.reverse) for scan in scans}) == 1
    outer = any(along in s.axes for s in group.statements) and along != fastest_overall(group.statements, context)
    small = steps * len(nodes) <= _MOST_NODES and not any(isinstance(node, Reduce) for node in nodes)
    suits = alike and outer and small and (context.target.features.own_layout or not many)
    return steps if suits and context.length(along) >= 4 * steps else 1


def _unrolled_points(group: Group, context: Context) -> tuple[Group, list[str]]:
    statements, notes = group.statements, []
    axes = list(dict.fromkeys(axis for statement in statements for axis in statement.axes))
    rows = {
        fastest_overall(statements, context),
        *(fastest_overall(p.statements, context) for p in group.phases if p.inner),
    }
    rooms: dict[Statement, int] = {}
    for phase in group.phases:
        rooms |= dict.fromkeys(phase.statements, _MOST_NODES // len(nodes_in(*phase.statements)))
    spare = context.points(axes) // (context.target.card.multiprocessors * _LEAST_THREADS)
    for axis in sorted(axes, key=lambda axis: axis not in rows):
        room = min(room for store, room in rooms.items() if axis in store.axes)
        if axis in rows:
            copies = min(_along_row(group, axis, context), power_below(room))
        else:
            copies = min(_across_rows(group, axis, context), power_below(min(room, spare)))
        if copies > 1:
            group, spare = _unrolled(group, axis, copies, context), spare // copies
            rooms |= {store: room // copies for store, room in rooms.items() if axis in store.axes}
            notes.append(f"{copies} neighbouring values of {axis.name} share their loads")
    if found := _amortizing(group, min(spare, *rooms.values()), context):
        group = _unrolled(group, *found, context)
        notes.append(f"{found[1]} neighbouring values of {found[0].name} share their arithmetic")
    return group, notes


def _amortizing(group: Group, most: int, context: Context) -> tuple[Index, int] | None:
    indices = {node for node in nodes_in(*group.statements) if isinstance(node, Index)}
    fastest = fastest_overall(group.statements, context)
    if fastest is None or not indices <= set(group.grid) or any(store.accumulate for store in group.statements):
        return None
    return amortizing_copies(group, fastest, most, context)


def _offsets(group: Group, axis: Index) -> int:
    """The most different constant offsets at which one tensor is read along an axis."""
    offsets: dict[object, set[int]] = defaultdict(set)
    for read in nodes_in(*group.statements):
        for dim, subscript in enumerate(read.subscripts if isinstance(read, Read) else ()):
            for node in walk(subscript, stop=lambda node: not _is_boundary(node)):
                if (axis,) in dict(poly(node).terms) and isinstance(read, Read):
                    offsets[read.tensor, dim, poly(node) - poly(node).offset].add(poly(node).offset)
    near = ([at for at in found if at + 1 in found or at - 1 in found] for found in offsets.values())
    return max(map(len, near), default=0)


def _is_boundary(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in ("min", "max", "where")


def _across_rows(group: Group, axis: Index, context: Context) -> int:
    offsets = _offsets(group, axis)
    copies = 1 if offsets < 2 else 4 if offsets < _TALL_WINDOW else 8
    copies = max(copies * 2**context.target.tuning.work, 1) if copies > 1 else 1
    return min(int(copies), power_below(context.length(axis) / 4))


def _along_row(group: Group, axis: Index, context: Context) -> int:
    """As many as make the narrowest interleaved or shifted access a whole vector, if the row has whole vectors."""
    if context.target.features.histogram and any(store.accumulate for store in group.statements):
        return 1  # each copy would be a Histogram instruction, with barriers of its own
    copies = 1
    large = context.points({*group.grid, axis}) >= 4 * context.target.card.multiprocessors * _LEAST_THREADS
    shifted = large and _offsets(group, axis) >= _WIDE_WINDOW
    shifted |= _is_repeated(group, axis)
    for tensor, subscripts in accesses(group.statements):
        unit = context.layout(tensor).unit
        step = 0 if unit is None else dict(poly(subscripts[unit]).terms).get((axis,), 0)
        if step in _SHORT_STEPS or (step == 1 and shifted):
            copies = max(copies, widest(tensor, context) // step)
    while context.facts.multiple(extent(axis)) % copies:
        copies //= 2
    return copies


def _is_repeated(group: Group, axis: Index) -> bool:
    """Whether a few neighbours read one element, as when upsampling or unpacking."""
    subscripts = [subscript for read in reads_in(*group.statements) for subscript in read.subscripts]
    quotients = [node.args for node in walk(*subscripts) if isinstance(node, Op) and node.name == "floordiv"]
    return any((axis, const(step)) in quotients for step in _SHORT_STEPS)


def _unrolled(group: Group, axis: Index, copies: int, context: Context) -> Group:
    outer, points = _copies(axis, copies, context)
    return _repeated(group, axis, outer, [(context.substitution({axis: old}), real) for old, real in points])


def _unrolled_scans(group: Group, axis: Index, copies: int, context: Context) -> Group:
    """Scans each piece serially, and only the pieces' totals across threads."""
    outer, points = _copies(axis, copies, context)
    known: list[dict[Expr, Expr]] = [{axis: old} for old, _ in points]

    def moves() -> list[tuple[Rewrite, Expr]]:
        return [(normalizer(context.facts, own), real) for own, (_, real) in zip(known, points, strict=True)]

    for scan in nodes_in(*group.statements):
        if isinstance(scan, Scan):
            combiner = combiner_of(scan)
            # Points past the end come first in reverse, and otherwise reach no real point.
            values = [
                masked(real if scan.reverse else TRUE, restrict_faults(map(move, scan.values), real), combiner)
                for move, real in moves()
            ]
            order = slice(None, None, -1 if scan.reverse else 1)
            step = partial(combine, combiner.step or combiner.results)
            total = reduce(step, values[order])
            pieces_before = Scan(scan.dtype, exclusive(combiner), outer, (*combiner.identity, *total), scan.reverse)
            state: Items = items(pieces_before)[: len(total)]
            for own, value in zip(known[order], values[order], strict=True):
                state = step(state, value)
                own[scan] = state[scan.item]
    return _repeated(group, axis, outer, moves())


def _copies(axis: Index, copies: int, context: Context) -> tuple[Index, list[tuple[Expr, Expr]]]:
    """An index over pieces, and for each copy the old index's value and where that is in range."""
    outer, inner, old, real = pieces(axis, copies, context)
    points = (context.substitution({inner: const(copy)}) for copy in range(copies))
    return outer, [(at(old), at(real)) for at in points]


def _repeated(group: Group, axis: Index, outer: Index, moves: list[tuple[Rewrite, Expr]]) -> Group:
    def swapped(axes: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(outer if own == axis else own for own in axes)

    phases = []
    for phase in group.phases:
        statements = [s for s in phase.statements if axis not in s.axes]
        for move, real in moves:
            statements += [moved(s, axis, [outer], move, real) for s in phase.statements if axis in s.axes]
        phases.append(Phase(swapped(phase.inner), tuple(statements)))
    return replace(group, grid=swapped(group.grid), phases=tuple(phases))
