"""Leaves only those `+=`, `max=` and `min=` that need atomics, and only in types that every backend has them for."""

from dataclasses import replace

from dslc.plan.analysis.footprint import determined
from dslc.plan.context import Context, plain_read
from dslc.plan.rewrite.atomics import with_atomics
from dslc.program.accumulation import with_points_reduced
from dslc.program.build import cast, op
from dslc.program.expr import TRUE, Expr
from dslc.program.ir import Statement
from dslc.program.ordering import ordered


def resolve_accumulation(statements: list[Statement], context: Context) -> list[Statement]:
    resolved = []
    for statement in statements:
        if statement.accumulate is None:
            resolved.append(statement)
        elif gathered := _as_reduction(statement, context):
            resolved.append(gathered)
        else:
            resolved += with_atomics(_reduced_first(statement, context) or statement, context)
    return resolved


def _reduced_first(store: Statement, context: Context) -> Statement | None:
    own = with_points_reduced(store)
    return own if own is None or own is store else replace(own, value=_with_ordered_zeros(own.value, store, context))


def _with_ordered_zeros(node: Expr, store: Statement, context: Context) -> Expr:
    """A reproducible `max=` or `min=` ranks -0.0 below 0.0."""
    return ordered(node) if context.program.order == "reproducible" and store.accumulate != "add" else node


def _as_reduction(store: Statement, context: Context) -> Statement | None:
    """Where the subscripts say which points meet, each element gathers its own: no atomics, and a fixed order."""
    assert store.accumulate
    own = _reduced_first(store, context)
    if own is None or determined(own.subscripts, own.subscripts, own.axes, context.facts) != set(own.axes):
        return None
    always = own.axes != store.axes and store.tensor.role != "inout" and not store.checked
    old = cast(plain_read(store.tensor, store.version - 1, store.subscripts), own.value.dtype)
    new = cast(_with_ordered_zeros(op(store.accumulate, old, own.value), store, context), store.tensor.dtype)
    if always and store.accumulate == "add" and store.version > 1 and old.dtype.is_float:
        new = op("where", own.guard, new, cast(old, new.dtype))  # adding a sum of nothing would turn -0.0 into 0.0
    return replace(own, guard=TRUE if always else own.guard, value=new, accumulate=None)
