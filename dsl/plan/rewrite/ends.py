"""A read of a scan's result at one point, as of its last state, is made as the scan passes that point.

The other points then need no place in memory.
"""

from collections.abc import Mapping
from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, on_host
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
    return [_in_passing(store, scanned, context) for store in statements] if scanned else statements


def _in_passing(store: Statement, scanned: Scanned, context: Context) -> Statement:
    reads = [read for read in reads_in(store) if (read.tensor, read.version) in scanned]
    if not reads or store.accumulate or any(isinstance(node, Reduce | Scan) for node in nodes_in(store)):
        return store
    dims = {read: scanned[read.tensor, read.version][0] for read in reads}
    (place, length), *others = {(read.subscripts[dim], read.tensor.shape[dim]) for read, dim in dims.items()}
    if others or not (on_host(place) and context.facts.within(place, length)) or store.checked:
        return store
    if any(read.guard != FALSE or read.free != set(store.axes) for read in reads):
        return store
    kept = sum(context.elements(read.tensor) * read.dtype.size for read in reads)
    if not context.choose(f"make {name_of(store)} in passing", {True: Work(), False: Work(kept)}):
        return store
    point = context.index(scanned[reads[0].tensor, reads[0].version][1].name, length)
    passing: dict[Expr, Expr] = {read: _at(read, dim, point) for read, dim in dims.items()}
    store, there = store.map(rewriter(lambda node: node, passing)), context.op("eq", point, place)
    guard, value = restrict_faults([store.guard, store.value], there)
    before = dims[reads[0]]
    axes = (*store.axes[:before], point, *store.axes[before:])
    return replace(store, axes=axes, guard=all_of([guard, there]), value=value)


def _at(read: Read, dim: int, point: Index) -> Read:
    return replace(read, subscripts=(*read.subscripts[:dim], point, *read.subscripts[dim + 1 :]))
