"""Leaves only those `+=`, `max=` and `min=` that need atomics, and only in types that every backend has them for."""

from dataclasses import replace

from dslc.plan.analysis.footprint import determined
from dslc.plan.context import Context, plain_read
from dslc.plan.rewrite.atomics import with_atomics
from dslc.program.bounds import is_rectangular
from dslc.program.build import cast, op
from dslc.program.expr import TRUE, Reduce, Scan, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent


def resolve_accumulation(statements: list[Statement], context: Context) -> list[Statement]:
    resolved = []
    for statement in statements:
        if statement.accumulate is None:
            resolved.append(statement)
        elif gathered := _as_reduction(statement, context):
            resolved.append(gathered)
        else:
            resolved += with_atomics(_combined(statement) or statement, context)
    return resolved


def _combined(store: Statement) -> Statement | None:
    """The store without the axes that its place does not depend on, whose points it reduces first."""
    assert store.accumulate
    kept = tuple(axis for axis in store.axes if axis in free_in(store.subscripts))
    reduced = tuple(axis for axis in store.axes if axis not in kept)
    if not reduced:
        return store
    value, guard = store.value, store.guard
    if any(isinstance(node, Scan) for node in walk(value, guard)) or not all(map(is_rectangular, kept)):
        return None
    kept = tuple(sorted(kept, key=lambda axis: max(dim for dim, at in enumerate(store.subscripts) if axis in at.free)))
    # An element that no point reaches keeps its bits.
    varies = bool(guard.free & set(reduced)) or not all(map(is_rectangular, reduced))
    reached = Reduce(guard.dtype, "any", reduced, (guard,)) if varies else guard
    for axis in () if varies else reduced:
        reached = op("and", reached, op("gt", extent(axis), 0))
    how = "sum" if store.accumulate == "add" else store.accumulate
    return replace(store, axes=kept, guard=reached, value=Reduce(value.dtype, how, reduced, (value,), guard))


def _as_reduction(store: Statement, context: Context) -> Statement | None:
    """Where the subscripts say which points meet, each element gathers its own: no atomics, and a fixed order."""
    assert store.accumulate
    own = _combined(store)
    if own is None or determined(own.subscripts, own.subscripts, own.axes, context.facts) != set(own.axes):
        return None
    always = own.axes != store.axes and store.tensor.role != "inout" and not store.checked
    old = cast(plain_read(store.tensor, store.version - 1, store.subscripts), own.value.dtype)
    new = cast(op(store.accumulate, old, own.value), store.tensor.dtype)
    if always and store.accumulate == "add" and store.version > 1 and old.dtype.is_float:
        new = op("where", own.guard, new, cast(old, new.dtype))  # adding a sum of nothing would turn -0.0 into 0.0
    return replace(own, guard=TRUE if always else own.guard, value=new, accumulate=None)
