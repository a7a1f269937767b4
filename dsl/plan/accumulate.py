"""Leaves only those `+=`, `max=` and `min=` that need atomics, and only in types that every backend has them for."""

from dataclasses import replace

from dslc.dtypes import INTEGER_OF_SIZE
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.footprint import determined
from dslc.program.bounds import is_rectangular
from dslc.program.build import bitcast, cast, const, op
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
    tensor, wide = store.tensor, store.value.dtype
    as_integers = wide.is_float and store.accumulate != "add"
    if wide == tensor.dtype and not as_integers:
        return [store]

    def encoded(value: Expr) -> Expr:
        if not as_integers:
            return value
        key = _ordered(bitcast(value, INTEGER_OF_SIZE[wide.size]))
        winner = key.dtype.largest if store.accumulate == "max" else key.dtype.smallest
        return op("where", op("isnan", value), const(winner, key.dtype), key)

    axes = context.axes_for(tensor)
    old = encoded(cast(plain_read(tensor, store.version - 1, axes), wide))
    copy = replace(context.temporary(f"{tensor.name}_wide", old.dtype, tensor.shape), shape=tensor.shape)
    new: Expr = plain_read(copy, 2, axes)
    bits = INTEGER_OF_SIZE[wide.size]
    changed = op("ne", bitcast(new, bits), bitcast(old, bits)) if tensor.role == "inout" else TRUE
    result = cast(bitcast(_ordered(new), wide) if as_integers else new, tensor.dtype)
    return [
        plain_store(copy, 1, axes, axes, old, store.span, store.text),
        replace(store, tensor=copy, version=2, value=encoded(store.value), reported=tensor),
        replace(plain_store(tensor, store.version, axes, axes, result, store.span, store.text), guard=changed),
    ]


def _ordered(bits: Expr) -> Expr:
    """Turns a float's bits into an integer with the same order, and back."""
    return op("xor", bits, op("and", op("shr", bits, bits.dtype.bits - 1), bits.dtype.largest))
