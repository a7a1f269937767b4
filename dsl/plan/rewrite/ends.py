"""A read of a scan's result at one point, as of its last state, is made as the scan passes that point.

The other points then need no place in memory.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.extract import extract
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, const, on_host, op
from dslc.program.expr import FALSE, Expr, Index, Read, Reduce, Scan, Tensor, rewriter
from dslc.program.ir import Statement, nodes_in, reads_in

Scanned = Mapping[tuple[Tensor, int], tuple[int, Index]]  # the dimension along which a version was scanned


def catch_passing_values(statements: list[Statement], context: Context) -> list[Statement]:
    scanned = {
        (store.tensor, store.version): (dim, store.value.along)
        for store in statements
        if isinstance(store.value, Scan) and store.tensor.role == "temporary" and is_rectangular(store.value.along)
        for dim, at in enumerate(store.subscripts)
        if store.value.along in at.free
    }
    if not scanned:
        return statements

    def is_end(node: Expr) -> bool:
        if not (isinstance(node, Read) and (node.tensor, node.version) in scanned and node.guard == FALSE):
            return False
        place, length = _place(node, scanned)
        if not (on_host(place) and all(map(is_rectangular, node.free))):
            return False
        site, kept = f"read {node.tensor.name} in passing", Work(context.elements(node.tensor) * node.dtype.size)
        if context.facts.within(place, length):
            return context.choose(site, {True: Work(), False: kept})
        is_first_or_last = place in (const(0), context.op("sub", length, 1)) and not node.fill.free
        return is_first_or_last and context.opts_in(site, Work(), kept)

    def unless_empty(node: Expr) -> Expr:
        """A scan without points passes nothing."""
        if not (isinstance(node, Read) and is_end(node)) or context.facts.within(*_place(node, scanned)):
            return node
        return op("where", context.op("lt", 0, _place(node, scanned)[1]), node, node.fill)

    result: list[Statement] = []
    for store in statements:
        ends = list(filter(is_end, reads_in(store)))
        guarded = store.map(rewriter(unless_empty)) if ends else store
        if ends and not (guarded == store and _is_direct(store, ends, scanned)):
            *copies, store = extract([guarded], ends.__contains__, context)
            for copy in copies:
                _add_early(_in_passing(copy, list(filter(is_end, reads_in(copy))), scanned, context), result)
            result.append(store)
        elif ends:
            _add_early(_in_passing(store, ends, scanned, context), result)
        else:
            result.append(store)
    return result


def _add_early(store: Statement, statements: list[Statement]) -> None:
    """Ahead of the scan's other readers, the last of which then shows what is saved by joining its launch."""
    needed = {store.tensor, *(read.tensor for read in reads_in(store))}

    def comes_first(other: Statement) -> bool:
        return other.tensor in needed or any(read.tensor == store.tensor for read in reads_in(other))

    statements.insert(max((at + 1 for at, other in enumerate(statements) if comes_first(other)), default=0), store)


def _place(read: Read, scanned: Scanned) -> tuple[Expr, Expr]:
    """The subscript along the scan, and the size there."""
    dim, _ = scanned[read.tensor, read.version]
    return read.subscripts[dim], read.tensor.shape[dim]


def _is_direct(store: Statement, ends: Sequence[Read], scanned: Scanned) -> bool:
    """Whether the statement itself can be made in passing, rather than a copy of what it reads."""
    is_pointwise = not (store.accumulate or store.checked or any(isinstance(n, Reduce | Scan) for n in nodes_in(store)))
    one_place = len({_place(read, scanned) for read in ends}) == 1
    return is_pointwise and one_place and all(read.free == set(store.axes) for read in ends)


def _in_passing(store: Statement, ends: Sequence[Read], scanned: Scanned, context: Context) -> Statement:
    (place, length), (before, along) = _place(ends[0], scanned), scanned[ends[0].tensor, ends[0].version]
    point = context.index(along.name, length)
    passing: dict[Expr, Expr] = {read: _at(read, scanned[read.tensor, read.version][0], point) for read in ends}
    store, there = store.map(rewriter(lambda node: node, passing)), context.op("eq", point, place)
    guard, value = restrict_faults([store.guard, store.value], there)
    axes = (*store.axes[:before], point, *store.axes[before:])
    return replace(store, axes=axes, guard=all_of([guard, there]), value=value)


def _at(read: Read, dim: int, point: Index) -> Read:
    return replace(read, subscripts=(*read.subscripts[:dim], point, *read.subscripts[dim + 1 :]))
