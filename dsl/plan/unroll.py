"""Gives a thread several neighbouring points as separate expressions, so that what they have in common is shared.

Across rows, this shares a window's loads. Along a row, it lines up shifted or interleaved accesses into wide ones.
"""

from collections import defaultdict
from dataclasses import replace

from dslc.plan.alignment import widest
from dslc.plan.context import Context
from dslc.plan.cost import accesses, contiguity
from dslc.plan.ir import Group, Phase
from dslc.plan.split import moved, pieces
from dslc.program.bounds import is_rectangular
from dslc.program.build import const
from dslc.program.expr import Expr, Index, Op, Read, Scan, walk
from dslc.program.poly import extent, poly

_MOST_NODES = 1500  # after unrolling, which bounds compile time and registers
_WIDE_WINDOW = 5  # offsets along a row from which wide loads pay for the longer code
_TALL_WINDOW = 7


def unroll_neighbours(group: Group, context: Context) -> tuple[Group, list[str]]:
    notes = []
    statements = group.statements
    nodes = list(walk(*(expr for statement in statements for expr in statement.expressions)))
    axes = list(dict.fromkeys(axis for statement in statements for axis in statement.axes))
    if any(isinstance(node, Scan) or (isinstance(node, Index) and not is_rectangular(node)) for node in nodes):
        return group, []
    fastest = [index for index, _ in contiguity(statements, context).most_common(1)]
    room = _MOST_NODES // len(nodes)
    for axis in sorted(axes, key=lambda axis: axis not in fastest):
        if axis in fastest:
            copies = _along_row(group, axis, context)
            copies = copies if copies <= room else 1
        else:
            copies = min(_across_rows(group, axis, context), 1 << max(room, 1).bit_length() - 1)
        if copies > 1:
            group, room = _unrolled(group, axis, copies, context), room // copies
            notes.append(f"{copies} neighbouring values of {axis.name} share their loads")
    return group, notes


def _offsets(group: Group, axis: Index) -> int:
    """The most different constant offsets at which one tensor is read along an axis."""
    offsets: dict[object, set[int]] = defaultdict(set)
    for read in walk(*(expr for statement in group.statements for expr in statement.expressions)):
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
    return min(int(copies), 1 << max(context.length(axis) // 4, 1).bit_length() - 1)


def _along_row(group: Group, axis: Index, context: Context) -> int:
    """As many as make the narrowest interleaved or shifted access a whole vector, if the row has whole vectors."""
    copies = 1
    shifted = _offsets(group, axis) >= _WIDE_WINDOW
    for tensor, subscripts in accesses(group.statements):
        unit = context.layout(tensor).unit
        step = 0 if unit is None else dict(poly(subscripts[unit]).terms).get((axis,), 0)
        if step in (2, 4, 8) or (step == 1 and shifted):
            copies = max(copies, min(widest(tensor, context), 16 // tensor.dtype.size) // step)
    while context.facts.multiple(extent(axis)) % copies:
        copies //= 2
    return copies


def _unrolled(group: Group, axis: Index, copies: int, context: Context) -> Group:
    outer, inner, old, real = pieces(axis, copies, context)
    points = [context.substitution({inner: const(copy)}) for copy in range(copies)]

    def swapped(axes: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(outer if own == axis else own for own in axes)

    phases = []
    for phase in group.phases:
        statements = [s for s in phase.statements if axis not in s.axes]
        for at in points:
            statements += [
                moved(s, axis, [outer], at(old), at(real), context) for s in phase.statements if axis in s.axes
            ]
        phases.append(Phase(swapped(phase.inner), tuple(statements)))
    return replace(group, grid=swapped(group.grid), phases=tuple(phases))
