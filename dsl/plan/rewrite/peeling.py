"""Rows of an odd length start anywhere. Each is cut into an aligned body, which takes vectors, and its two ends.

The body starts at the row's first aligned element, and is as long as is safe for any start. So all rows have the same
ranges, and only the few elements that are left over move one at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dslc.plan.analysis.accesses import accesses, arithmetic, least_bytes
from dslc.plan.analysis.alignment import aligned_elements, stride_of, widest
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.split import with_axis_replaced
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, const, op
from dslc.program.combiners import combine, combiner_of, first_item, items
from dslc.program.expr import TRUE, Exchange, Expr, Index, Reduce, Scan, Tensor, free_in
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import Poly, poly

_SITE = "peel the ends of rows"
_LEAST_VECTORS = 16  # of a row; in shorter ones the ends are too much of the work
_NARROW_COST = 4  # instructions more for an element that moves alone: its address, its mask and its access
_WIDE_ENOUGH = 8  # bytes
_NOTABLE = 1 / 8  # of a program's bytes


@dataclass(frozen=True)
class _Row:
    """A statement's way along the last dimension of a tensor."""

    axis: Index
    tensor: Tensor
    subscripts: tuple[Expr, ...]  # of the row's first element


def peel_rows(statements: list[Statement], context: Context) -> list[Statement]:
    rows = {store: row for store in statements if (row := _row_of(store, context))}
    notable = sum(least_bytes(statements, context.estimate, temporaries=False)) * _NOTABLE if rows else 0
    lengths = {row.axis.stop for row in rows.values() if _narrow_bytes(row, context) > notable}
    # A schedule that was made for odd rows serves other sizes too.
    if (pinned := dict(context.target.schedule.choices).get(_SITE)) is False:
        context.choose(_SITE, {False: Work()})
    if lengths or not pinned:
        rows = {store: row for store, row in rows.items() if row.axis.stop in lengths}
    written = {store.tensor for store, row in rows.items() if row.axis in store.axes}
    others = [store.tensor for store in statements if store not in rows]
    # A tensor's body and ends are two stores, which nothing may have to tell apart.
    is_plain = written.isdisjoint([*others, *(read.tensor for read in reads_in(*statements))])
    if not rows or not is_plain or len(written) < sum(row.axis in store.axes for store, row in rows.items()):
        return statements
    points = [context.points({*store.axes, row.axis}) for store, row in rows.items()]
    ends = sum(count / context.length(row.axis) for count, row in zip(points, rows.values(), strict=True))
    work = ends * 32 * max(arithmetic(store.value) + _NARROW_COST for store in rows)
    if not context.opts_in(_SITE, Work(instructions=work), Work(instructions=sum(points) * _NARROW_COST)):
        return statements
    vector = max(widest(row.tensor, context) for row in rows.values())
    bodies: dict[object, Sequence[Expr]] = {}  # the items of one tuple share theirs
    result = []
    for store in statements:
        if store not in rows:
            result.append(store)
        elif isinstance(node := store.value, Reduce) and rows[store].axis in node.axes:
            result += _reduction(store, node, _Parts(rows[store], vector, context), bodies, context)
        else:
            result += _stores(store, _Parts(rows[store], vector, context), context)
    return result


def _row_of(store: Statement, context: Context) -> _Row | None:
    """The largest tensor that a plain store or a reduction in any order goes through, row by row."""
    node, nodes = store.value, nodes_in(store)
    if any(isinstance(part, Scan | Exchange) for part in nodes) or not all(map(is_rectangular, store.axes)):
        return None
    if isinstance(node, Reduce):
        combiner = combiner_of(node)
        if len(node.axes) > 1 or not combiner.commutative or combiner.fixes_grouping:
            return None
    elif store.accumulate or store.checked or not store.axes or store.axes[-1] not in store.subscripts:
        return None
    axis = node.axes[0] if isinstance(node, Reduce) else store.axes[-1]
    if not is_rectangular(axis) or axis.start != const(0) or not node.free <= set(store.axes):
        return None
    places = [(tensor, subscripts) for tensor, subscripts in accesses([store]) if axis in free_in(subscripts)]
    if any(at[-1] != axis or context.layout(tensor).unit != len(at) - 1 for tensor, at in places):
        return None  # a window or a transposition, which no cut aligns
    rows = [
        _Row(axis, tensor, (*subscripts[:-1], const(0)))
        for tensor, subscripts in places
        if tensor.role != "temporary" and len(subscripts) > 1 and context.layout(tensor).dense == len(subscripts)
        if all(at in store.axes and at != axis for at in subscripts[:-1]) and widest(tensor, context) > 1
    ]
    return max(rows, key=lambda row: context.points(free_in(row.subscripts)) * row.tensor.dtype.size, default=None)


def _narrow_bytes(row: _Row, context: Context) -> int:
    """Those of the row's tensor, if peeling would widen its accesses."""
    aligned, most = aligned_elements(row.tensor, row.subscripts, context), widest(row.tensor, context)
    is_narrow = aligned < most and aligned * row.tensor.dtype.size < _WIDE_ENOUGH
    is_long = context.length(row.axis) >= _LEAST_VECTORS * most
    return context.elements(row.tensor) * row.tensor.dtype.size * (is_narrow and is_long)


class _Parts:
    """For the body and for the ends: a new index, the old one by that, and where that is within the row."""

    def __init__(self, row: _Row, vector: int, context: Context) -> None:
        axis, self.axis = row.axis, row.axis
        strides = (poly(stride_of(row.tensor, dim, context)) for dim in range(len(row.subscripts)))
        start = sum((poly(at) * stride for at, stride in zip(row.subscripts, strides, strict=True)), Poly())
        head = op("mod", (start * -1).expr(), vector)
        length = context.op("mul", context.op("floordiv", context.op("sub", axis.stop, vector - 1), vector), vector)
        body, end = context.index(axis.name, length), context.index(f"{axis.name}_end", 2 * vector)
        self.body = body, context.op("add", head, body), TRUE
        at = op("where", op("lt", end, head), end, op("add", end, op("max", length, 0)))
        self.ends = end, at, op("lt", at, axis.stop)


def _stores(store: Statement, parts: _Parts, context: Context) -> list[Statement]:
    body, ends = (
        with_axis_replaced(store, parts.axis, [index], context.substitution({parts.axis: old}), real)
        for index, old, real in (parts.body, parts.ends)
    )
    return [body, replace(ends, version=store.version + 1)]


def _reduction(
    store: Statement, node: Reduce, parts: _Parts, bodies: dict[object, Sequence[Expr]], context: Context
) -> list[Statement]:
    def over(index: Index, old: Expr, real: Expr) -> list[Reduce]:
        keep, *values = restrict_faults(map(context.substitution({parts.axis: old}), (node.filter, *node.values)), real)
        return items(replace(node, axes=(index,), values=tuple(values), filter=all_of([keep, real])))

    made: list[Statement] = []
    if (key := (first_item(node), store.axes)) not in bodies:
        kept = [context.stored(f"{store.tensor.name}_body", item, store.axes, store) for item in over(*parts.body)]
        made = [statement for statement, _ in kept]
        bodies[key] = combine(combiner_of(node).results, over(*parts.ends), [read for _, read in kept])
    return [*made, replace(store, value=bodies[key][node.item])]
