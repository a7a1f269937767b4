"""Gives a thread several neighbouring points as separate expressions, so that what they have in common is shared.

Across rows, this shares a window's loads or costly arithmetic. Along a row, it lines up shifted, repeated or
interleaved accesses into wide ones. Along a scan, threads then trade only the totals of their points.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import cast

from dslc.plan.analysis.accesses import accesses, arithmetic, fastest_overall
from dslc.plan.analysis.alignment import widest
from dslc.plan.analysis.exchanges import spans
from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.plan.rewrite.delays import is_delay
from dslc.plan.rewrite.split import pieces, with_axis_replaced
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import const, op
from dslc.program.combiners import Items, combine, combiner_of, exclusive, items, masked, paired_indices
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Read, Reduce, Scan, free_in, walk
from dslc.program.ir import nodes_in
from dslc.program.poly import extent, poly
from dslc.program.recurrences import is_recurrence, several_steps
from dslc.program.simplify import Rewrite, normal

Moves = Sequence[tuple[Rewrite, Expr]]  # for each copy: its version of an expression, and where it is within range
MOST_NODES = 2400  # of a phase after unrolling, which bounds compile time
_COUNTS = (2, 4, 8)
_SCAN_COUNTS = (4, 8, 16)
_MOST_LOADS = 64  # of a thread's copies along a scan, which all wait in registers
_STEP_COUNTS = (4, 8)  # of a recurrence, whose loads then wait together


def why_not_unrolled(group: Group, axis: Index) -> str | None:
    nodes = nodes_in(*group.statements)
    if not is_rectangular(axis) or any(isinstance(node, Index) and axis in node.free - {node} for node in nodes):
        return "a range that data or another index decide is involved"
    if axis in paired_indices(nodes):
        return "its points are combined in a fixed order"
    for node in nodes:
        if isinstance(node, Reduce) and axis in node.axes:
            combiner = combiner_of(node)
            if (combiner.serial and not combiner.recurrent) or not (combiner.commutative or axis == node.axes[-1]):
                return "its points are combined in order"
    if axis in spans(group.statements):
        return "values are exchanged along it"
    if group.link and axis in group.link.indices:
        return "it numbers the rows of a chain"
    return None


def unrollings(group: Group, context: Context) -> dict[Index, list[int]]:
    """The indices whose neighbouring values have something to share, each with counts to try. Rows come first."""
    nodes, statements = nodes_in(*group.statements), group.statements
    rows = {fastest_overall(part, context) for part in (statements, *(p.statements for p in group.phases if p.inner))}
    reads = [node for node in nodes if isinstance(node, Read)]
    found: dict[Index, list[int]] = {}
    ignored = next(
        (axis for axis in reversed(group.grid) if axis not in rows and _shares_work_along(group, axis, context)), None
    )
    for axis in sorted((node for node in nodes if isinstance(node, Index)), key=lambda axis: axis not in rows):
        if any(is_recurrence(node) and axis in node.children[:1] for node in nodes):
            counts = list(_STEP_COUNTS) if any(axis in read.free for read in reads) else []
        elif axis in rows:
            counts = _along_row(group, reads, axis, context)
        else:
            scanned = any(isinstance(node, Scan) and node.along == axis for node in nodes)
            counts = list(_COUNTS if _slides(reads, axis) or axis == ignored else ())
            if scanned:  # whose points may be the totals of written-out steps already
                loads = sum(axis in read.free for read in reads)
                counts = [count for count in _SCAN_COUNTS if count * loads <= _MOST_LOADS]
        counts = [count for count in counts if count <= context.length(axis)]
        if counts and not why_not_unrolled(group, axis):
            found[axis] = counts
    return found


def nodes_after(group: Group, copies: Sequence[tuple[Index, int]]) -> int:
    """At most how many nodes a phase has after unrolling."""

    def weight(node: Expr) -> int:
        return reduce(lambda total, copy: total * (copy[1] if copy[0] in node.free else 1), copies, 1)

    return max(sum(map(weight, nodes_in(*phase.statements))) for phase in group.phases)


def _slides(reads: Sequence[Read], axis: Index) -> bool:
    """Whether one tensor is read at several constant offsets along an axis."""
    offsets: dict[object, set[int]] = defaultdict(set)
    for read in reads:
        for dim, subscript in enumerate(read.subscripts):
            for node in walk(subscript, stop=lambda node: not _is_boundary(node)) if axis in subscript.free else ():
                if (axis,) in dict(poly(node).terms):
                    offsets[read.tensor, dim, poly(node) - poly(node).offset].add(poly(node).offset)
    return any(len(found) > 1 for found in offsets.values())


def _is_boundary(node: Expr) -> bool:
    return isinstance(node, Op) and node.name in ("min", "max", "where")


def _shares_work_along(group: Group, axis: Index, context: Context) -> bool:
    """Whether much work does not vary with an axis. Tiles share it too, but not in a backend's own layout."""
    values = [expr for statement in group.statements for expr in statement.expressions]
    fastest = fastest_overall(group.statements, context)
    if not context.target.features.own_layout or fastest is None or axis not in group.grid:
        return False
    shared = [node for node in walk(*values, stop=lambda node: axis not in node.free) if axis not in node.free]
    return 4 * arithmetic(*shared, along=fastest, subscripts=True) > arithmetic(*values, along=fastest, subscripts=True)


def _along_row(group: Group, reads: Sequence[Read], axis: Index, context: Context) -> list[int]:
    """The counts that make an interleaved, shifted, reversed or repeated access a whole vector."""
    subscripts = [subscript for read in reads for subscript in read.subscripts if axis in subscript.free]
    quotients = [node.args for node in walk(*subscripts) if isinstance(node, Op) and node.name == "floordiv"]
    repeats = [int(by.value) for value, by in quotients if value == axis and isinstance(by, Const)]
    shifted = _slides(reads, axis) or bool(repeats)
    counts = set()
    for tensor, at in accesses(group.statements):
        unit = context.layout(tensor).unit
        step = 0 if unit is None else dict(poly(at[unit]).terms).get((axis,), 0)
        if step > 1 or step == -1 or (step == 1 and shifted):
            counts.add(widest(tensor, context) // (step & -step))
    counts |= {count * factor for count in counts for factor in (1, 2)} | {r for r in repeats if r in _COUNTS}
    counts |= {count for count in _COUNTS if count not in repeats and _shares_quotient(group, axis, count)}
    counts -= {0, 1}
    multiple = context.facts.multiple(extent(axis))
    rows = (
        read.tensor.shape[context.layout(read.tensor).unit or 0] for read in reads if axis in free_in(read.subscripts)
    )
    if multiple % 2 and axis in group.grid and any(context.facts.multiple(length) % 2 == 0 for length in rows):
        return sorted(count for count in counts if count in _COUNTS)  # loads are vectors, and stores loose runs
    whole = {count for count in counts if multiple % count == 0} or {math.gcd(count, multiple) for count in counts}
    return sorted(whole - {1})


def _shares_quotient(group: Group, axis: Index, count: int) -> bool:
    """Whether much of the work sees the axis only as `axis // count`, as the rounds of a random number do."""
    nodes, quotient = nodes_in(*group.statements), op("floordiv", axis, count)
    unshared: set[Expr] = {axis}
    for node in nodes:
        if node != quotient and not unshared.isdisjoint(node.children):
            unshared.add(node)
    return 4 * sum(axis in node.free and node not in unshared for node in nodes) > len(nodes)


def unrolled(group: Group, axis: Index, copies: int, context: Context) -> Group:
    outer, inner, old, real = pieces(axis, copies, context)
    places = [context.substitution({inner: const(copy)}) for copy in range(copies)]
    known: list[dict[Expr, Expr]] = [{axis: at(old)} for at in places]
    moves = [(partial(_copy_of, own), at(real)) for own, at in zip(known, places, strict=True)]
    for node in nodes_in(*group.statements):
        if isinstance(node, Scan) and node.along == axis:
            made = _delay_of_each_copy(node, outer, moves) if is_delay(node) else _scanned_serially(node, outer, moves)
        elif isinstance(node, Reduce) and axis in node.axes:
            made = [_over_pieces(node, axis, outer, moves, context)] * copies
        elif not any(child in known[0] for child in node.children):
            continue
        elif axis in node.free:
            made = [normal(node.map(move), context.facts) for move, _ in moves]
        else:
            made = [normal(node.map(moves[0][0]), context.facts)] * copies
        for own, copy in zip(known, made, strict=True):
            own[node] = copy
    return _with_copies(group, axis, outer, moves, context)


def _copy_of(known: Mapping[Expr, Expr], node: Expr) -> Expr:
    return known.get(node, node)


def _over_pieces(node: Reduce, axis: Index, outer: Index, moves: Moves, context: Context) -> Expr:
    """A reduction over `axis` becomes one over `outer`, of the total of each piece."""
    combiner, parts = combiner_of(node), []
    for move, real in moves:
        keep, *values = restrict_faults(map(move, (node.filter, *node.values)), real)
        parts.append(masked(context.op("and", real, keep), values, combiner))
    axes = tuple(outer if own == axis else cast(Index, moves[0][0](own)) for own in node.axes)
    if combiner.recurrent:
        wider, after = several_steps(node, parts)
        return replace(wider, axes=axes, item=after[-1])
    total = reduce(partial(combine, combiner.results), parts)
    return replace(node, how=combiner.of_totals, axes=axes, values=tuple(total), filter=TRUE)


def _delay_of_each_copy(delay: Scan, outer: Index, moves: Moves) -> list[Expr]:
    """Only a piece's first point needs a value from the pass before."""
    *earlier, last = (move(delay.values[0]) for move, _ in moves)
    return [replace(delay, along=outer, values=(last,)), *earlier]


def _scanned_serially(scan: Scan, outer: Index, moves: Moves) -> list[Expr]:
    """The scan at each point of a piece. Only the pieces' totals are scanned across threads."""
    combiner = combiner_of(scan)
    # Points past the end come first in reverse, and otherwise reach no real point.
    values = [
        masked(real if scan.reverse else TRUE, restrict_faults(map(move, scan.values), real), combiner)
        for move, real in moves
    ]
    order = slice(None, None, -1 if scan.reverse else 1)
    if combiner.recurrent:
        wider, after = several_steps(scan, values[order])
        return [replace(wider, along=outer, item=item) for item in after[order]]
    step = partial(combine, combiner.step or combiner.results)
    total = reduce(step, values[order])
    pieces_before = Scan(scan.dtype, exclusive(combiner.of_totals), outer, (*combiner.identity, *total), scan.reverse)
    state: Items = items(pieces_before)[: len(total)]
    results = []
    for value in values[order]:
        state = step(state, value)
        results.append(state[scan.item])
    return results[order]


def _with_copies(group: Group, axis: Index, outer: Index, moves: Moves, context: Context) -> Group:
    def swapped(axes: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(outer if own == axis else cast(Index, moves[0][0](own)) for own in axes)

    phases = []
    for phase in group.phases:
        statements = [s.map(moves[0][0]) for s in phase.statements if axis not in s.axes]
        for move, real in moves:
            copied = (statement for statement in phase.statements if axis in statement.axes)
            statements += [with_axis_replaced(each, axis, [outer], move, real, context) for each in copied]
        phases.append(Phase(swapped(phase.inner), tuple(statements)))
    return replace(group, grid=swapped(group.grid), phases=tuple(phases))
