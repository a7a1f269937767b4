"""The part of a `+=`, `max=` or `min=` that is a plain reduction."""

from dataclasses import replace

from dslc.program.bounds import is_rectangular
from dslc.program.build import op
from dslc.program.expr import Reduce, Scan, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent


def adds_floats(store: Statement) -> bool:
    return store.accumulate == "add" and store.value.dtype.is_float


def with_points_reduced(store: Statement) -> Statement | None:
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
