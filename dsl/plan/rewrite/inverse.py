"""A `=` that scatters rows into zeros can run over the tensor instead, so that no row is written twice.

Each row then looks up the point that stores to it, which is any one of them if there are several.
"""

from dataclasses import replace

from dslc.dtypes import I64
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.ir import name_of
from dslc.plan.rewrite.owners import Slots, slots_for, starts_as_zeros
from dslc.program.bounds import is_rectangular
from dslc.program.build import all_of, const, op
from dslc.program.expr import FALSE, Expr, Index, Read, Scan, free_in, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import extent


def invert_row_scatters(statements: list[Statement], context: Context) -> list[Statement]:
    result = []
    for store in statements:
        slots = slots_for(store, context) if _can_invert(store) else None
        if slots and slots.row and store.guard.free.isdisjoint(slots.row) and _is_numbered(store, slots):
            rows = min(context.points(store.axes), context.elements(store.tensor)) * store.tensor.dtype.size
            lookups = 3 * I64.size * context.elements(store.tensor) / context.points(slots.row)
            options = {False: Work(rows), True: Work(lookups + context.launch_bytes)}
            if context.choose(f"gather rows of {name_of(store)}", options):
                result += _through_inverse_map(store, slots, context)
                continue
        result.append(store)
    return result


def _can_invert(store: Statement) -> bool:
    """The points that lose are never computed, so their values must not be able to fault."""
    if store.accumulate or not starts_as_zeros(store) or not all(map(is_rectangular, store.axes)):
        return False
    if any(isinstance(node, Scan) for node in nodes_in(store)):
        return False
    return any(isinstance(node, Read) for node in walk(*store.subscripts)) and not any(
        (isinstance(node, Read) and node.guard != FALSE) or (isinstance(node, Index) and not is_rectangular(node))
        for node in walk(store.value)
    )


def _is_numbered(store: Statement, slots: Slots) -> bool:
    """Whether a point's number and its place in the row tell all of its indices."""
    return set(store.axes) == free_in(slots.key) | set(slots.row)


def _through_inverse_map(store: Statement, slots: Slots, context: Context) -> list[Statement]:
    # Numbers count from 1, so that the zeros of a temporary mean that no point has come.
    source = context.temporary(f"{store.tensor.name}_source", I64, slots.shape)
    axes = tuple(axis for axis in store.axes if axis not in slots.row)
    guard = all_of([store.guard, *(op("lt", axis.start, axis.stop) for axis in slots.row)])
    election = replace(
        store,
        tensor=source,
        axes=axes,
        subscripts=slots.key,
        value=context.op("add", slots.number, 1),
        guard=guard,
        reported=store.reported or store.tensor,
    )
    pairs = list(zip(store.subscripts, context.axes_for(store.tensor), strict=True))
    place = tuple(at if isinstance(at, Index) and at in slots.row else axis for at, axis in pairs)
    found = plain_read(source, 1, [axis for axis in place if axis not in slots.row])
    # Without a point the first index is out of its range, which masks the reads that follow it.
    number = context.op("sub", found, 1)
    point: dict[Index, Expr] = {}
    for axis in reversed(axes):
        digit = number if axis == axes[0] else context.op("mod", number, extent(axis))
        point[axis], number = context.op("add", axis.start, digit), context.op("floordiv", number, extent(axis))
    value = op("where", op("gt", found, 0), context.substitution(point)(store.value), const(0, store.value.dtype))
    return [election, plain_store(store.tensor, 1, place, place, value, store.span, store.text)]
