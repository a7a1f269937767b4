"""Leaves only those `+=`, `max=` and `min=` that need atomics, and only in types that every backend has them for."""

import math
from dataclasses import replace

from dslc.dtypes import INTEGER_OF_SIZE
from dslc.plan.analysis.footprint import determined
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.rewrite.owners import Slots, slots_for
from dslc.program.bounds import is_rectangular
from dslc.program.build import all_of, bitcast, cast, const, op
from dslc.program.expr import TRUE, Expr, Reduce, Scan, free_in, walk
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
            resolved += _with_atomics(statement, context)
    return resolved


def _as_reduction(store: Statement, context: Context) -> Statement | None:
    """Where the subscripts say which points meet, each element gathers its own: no atomics, and a fixed order."""
    assert store.accumulate
    kept = tuple(axis for axis in store.axes if axis in free_in(store.subscripts))
    reduced = tuple(axis for axis in store.axes if axis not in kept)
    if determined(store.subscripts, store.subscripts, kept, context.facts) != set(kept):
        return None
    value, guard = store.value, store.guard
    if reduced:
        scans = any(isinstance(node, Scan) for node in walk(value, guard))
        if store.checked or scans or not all(map(is_rectangular, kept)):
            return None
        # An element that no point reaches keeps its bits.
        varies = bool(guard.free & set(reduced)) or not all(map(is_rectangular, reduced))
        reached = Reduce(guard.dtype, "any", reduced, (guard,)) if varies else guard
        for axis in () if varies else reduced:
            reached = op("and", reached, op("gt", extent(axis), 0))
        how = "sum" if store.accumulate == "add" else store.accumulate
        value = Reduce(value.dtype, how, reduced, (value,), guard)
        guard = reached if store.tensor.role == "inout" else TRUE
    old = cast(plain_read(store.tensor, store.version - 1, store.subscripts), value.dtype)
    new = cast(op(store.accumulate, old, value), store.tensor.dtype)
    return replace(store, axes=kept, guard=guard, value=new, accumulate=None)


def _with_atomics(store: Statement, context: Context) -> list[Statement]:
    """Narrow types accumulate in a wide copy, so as to round once. Float extremes do as integers, so that NaN wins."""
    if store.value.dtype == store.tensor.dtype and not _as_integers(store):
        return [store]
    slots = slots_for(store, context)
    if slots and context.estimate(slots.count) <= math.prod(map(context.estimate, slots.shape)):
        return _in_copy_of_hits(store, slots, context)
    return _in_whole_copy(store, context)


def _in_whole_copy(store: Statement, context: Context) -> list[Statement]:
    tensor, axes = store.tensor, context.axes_for(store.tensor)
    old = _encoded(plain_read(tensor, store.version - 1, axes), store)
    copy = replace(context.temporary(f"{tensor.name}_wide", old.dtype, tensor.shape), shape=tensor.shape)
    new, bits = plain_read(copy, 2, axes), INTEGER_OF_SIZE[old.dtype.size]
    changed = op("ne", bitcast(new, bits), bitcast(old, bits)) if tensor.role == "inout" else TRUE
    result = plain_store(tensor, store.version, axes, axes, _decoded(new, store), store.span, store.text)
    return [
        plain_store(copy, 1, axes, axes, old, store.span, store.text),
        replace(store, tensor=copy, version=2, value=_encoded(store.value, store), reported=tensor),
        replace(result, guard=changed),
    ]


def _in_copy_of_hits(store: Statement, slots: Slots, context: Context) -> list[Statement]:
    """Copies only the rows that are hit, each to the slot of the one point that owns it."""
    tensor, old = store.tensor, _encoded(plain_read(store.tensor, store.version - 1, store.subscripts), store)
    election, owner = slots.elect(store, context)
    copy = context.scratch(f"{tensor.name}_wide", old.dtype, [slots.count, *map(extent, slots.row)])
    own, shared = ((slot, *slots.row) for slot in (slots.number, owner))
    axes = tuple(axis for axis in store.axes if axis in (*election.axes, *slots.row))
    owns = replace(election, axes=axes, guard=all_of([election.guard, op("eq", owner, slots.number)]))
    result = _decoded(plain_read(copy, 2, own), store)
    return [
        election,
        replace(owns, tensor=copy, subscripts=own, value=old),
        replace(store, tensor=copy, version=2, subscripts=shared, value=_encoded(store.value, store), reported=tensor),
        replace(owns, tensor=tensor, version=store.version, subscripts=store.subscripts, value=result),
    ]


def _as_integers(store: Statement) -> bool:
    return store.value.dtype.is_float and store.accumulate != "add"


def _encoded(value: Expr, store: Statement) -> Expr:
    """A value as the wide copy holds it."""
    value = cast(value, store.value.dtype)
    if not _as_integers(store):
        return value
    key = _ordered(bitcast(value, INTEGER_OF_SIZE[value.dtype.size]))
    winner = key.dtype.largest if store.accumulate == "max" else key.dtype.smallest
    return op("where", op("isnan", value), const(winner, key.dtype), key)


def _decoded(held: Expr, store: Statement) -> Expr:
    return cast(bitcast(_ordered(held), store.value.dtype) if _as_integers(store) else held, store.tensor.dtype)


def _ordered(bits: Expr) -> Expr:
    """Turns a float's bits into an integer with the same order, and back."""
    return op("xor", bits, op("and", op("shr", bits, bits.dtype.bits - 1), bits.dtype.largest))
