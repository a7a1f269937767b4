"""Gives a thread several neighbouring points as separate expressions, so that what they have in common is shared.

Across rows, this shares a window's loads. Along a row, it lines up shifted or interleaved accesses into wide ones.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial, reduce

from dslc.plan.alignment import widest
from dslc.plan.combiners import Items, combine, combiner_of, exclusive, items
from dslc.plan.context import Context
from dslc.plan.cost import accesses, contiguity, power_below
from dslc.plan.ir import Group, Phase
from dslc.plan.split import moved, pieces
from dslc.plan.survey import MANY_SCANS
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import const
from dslc.program.expr import Expr, Index, Op, Read, Reduce, Scan, walk
from dslc.program.ir import nodes_in
from dslc.program.poly import extent, poly
from dslc.program.simplify import Rewrite, normalizer

_MOST_NODES = 2400  # after unrolling, which bounds compile time and registers
_WIDE_WINDOW = 3  # offsets along a row from which wide loads pay for the longer code
_TALL_WINDOW = 7
_SCAN_STEPS = 8
_LEAST_THREADS = 256  # a multiprocessor, which unrolling must leave


def unroll_neighbours(group: Group, context: Context) -> tuple[Group, list[str]]:
    notes = []
    statements = group.statements
    nodes = nodes_in(*statements)
    axes = list(dict.fromkeys(axis for statement in statements for axis in statement.axes))
    if any(isinstance(node, Index) and not is_rectangular(node) for node in nodes):
        return group, []
    fastest = [index for index, _ in contiguity(statements, context).most_common(1)]
    room = _MOST_NODES // len(nodes)
    if scans := [node for node in nodes if isinstance(node, Scan)]:
        along, copies = scans[0].along, int(_SCAN_STEPS * 2.0**context.target.tuning.work)
        alone = all(scan.along == along and not scan.reverse for scan in scans) and len(scans) < MANY_SCANS
        outer = along in axes and along not in fastest and context.length(along) >= 4 * copies
        flat = not any(isinstance(node, Reduce) for node in nodes)
        if not (alone and outer and flat and copies <= room):
            return group, []
        return _unrolled_scans(group, along, copies, context), [
            f"a thread scans {copies} values of {along.name} itself"
        ]
    spare = context.points(axes) // (context.target.card.multiprocessors * _LEAST_THREADS)
    for axis in sorted(axes, key=lambda axis: axis not in fastest):
        if axis in fastest:
            copies = min(_along_row(group, axis, context), power_below(room))
        else:
            copies = min(_across_rows(group, axis, context), power_below(min(room, spare)))
        if copies > 1:
            group, room, spare = _unrolled(group, axis, copies, context), room // copies, spare // copies
            notes.append(f"{copies} neighbouring values of {axis.name} share their loads")
    return group, notes


def _offsets(group: Group, axis: Index) -> int:
    """The most different constant offsets at which one tensor is read along an axis."""
    offsets: dict[object, set[int]] = defaultdict(set)
    for read in nodes_in(*group.statements):
        for dim, subscript in enumerate(read.subscripts if isinstance(read, Read) else ()):
            for node in walk(subscript, stop=lambda node: not _is_boundary(node)):
                if (axis,) in dict(poly(node).terms) and isinstance(read, Read):
                    offsets[read.tensor, dim].add(poly(node).offset)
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
    large = context.points(group.grid) >= 4 * context.target.card.multiprocessors * _LEAST_THREADS
    shifted = large and _offsets(group, axis) >= _WIDE_WINDOW
    for tensor, subscripts in accesses(group.statements):
        unit = context.layout(tensor).unit
        step = 0 if unit is None else dict(poly(subscripts[unit]).terms).get((axis,), 0)
        if step in (2, 4, 8) or (step == 1 and shifted):
            copies = max(copies, widest(tensor, context) // step)
    while context.facts.multiple(extent(axis)) % copies:
        copies //= 2
    return copies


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
            values: list[Items] = [restrict_faults(map(move, scan.values), real) for move, real in moves()]
            total = reduce(partial(combine, combiner.results), values)
            pieces_before = Scan(scan.dtype, exclusive(combiner), outer, (*combiner.identity, *total))
            state: Items = items(pieces_before)[: len(total)]
            for own, value in zip(known, values, strict=True):
                state = combine(combiner.results, state, value)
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
