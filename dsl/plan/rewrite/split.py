"""Splits an axis in two, and rows into the groups that `n // G` names."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.analysis.accesses import accesses, most_points
from dslc.plan.context import Context
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, ceil_div, const, op
from dslc.program.expr import TRUE, Const, Expr, Index, Op, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import count_of, may_wrap, poly
from dslc.program.simplify import Rewrite

_LEAST_GROUP = 5  # a shorter inner axis would cost the wide accesses


def pieces(axis: Index, length: int, context: Context) -> tuple[Index, Index, Expr, Expr]:
    """An index over pieces of an axis, one within a piece, the old index by these two, and where that is in range."""
    whole = count_of(axis)
    exact = context.facts.multiple(whole) % length == 0
    count = context.op("floordiv", whole, length) if exact else context.substitution({})(ceil_div(whole, length))
    outer, inner = context.index(f"{axis.name}_piece", count), context.index(axis.name, length)
    passed = poly(outer) * length + poly(inner)
    old = (poly(axis.start) + passed).expr()
    real = op("lt", passed.expr(), whole) if may_wrap(axis) else op("lt", old, axis.stop)
    return outer, inner, old, TRUE if exact else real


def moved(statement: Statement, axis: Index, axes: Sequence[Index], move: Rewrite, real: Expr) -> Statement:
    """`statement` over `axes` in place of `axis`, which `move` replaces, at the points where that is `real`."""
    guard, value, *subscripts = restrict_faults(
        map(move, (statement.guard, statement.value, *statement.subscripts)), real
    )
    # A store past the end is skipped anyway, and without a guard it can be forwarded.
    skipped = not statement.checked and (axis, axis.stop) in zip(
        statement.subscripts, statement.tensor.shape, strict=True
    )
    new_axes = [new for own in statement.axes for new in (axes if own == axis else [move(own)])]
    return replace(
        statement,
        axes=tuple(new for new in new_axes if isinstance(new, Index)),
        subscripts=tuple(subscripts),
        value=value,
        guard=guard if skipped else all_of([guard, real]),
    )


def split_groups(statements: list[Statement], context: Context) -> list[Statement]:
    """Gives a statement over `n` the axes `g` and `k` of its neighbours that use `g * G + k` or `n // G`."""
    grouped: dict[tuple[Tensor, int], int] = {}

    def note(statement: Statement) -> None:
        points = most_points(statement, context)
        for tensor, subscripts in accesses([statement]):
            for dim, subscript in enumerate(subscripts):
                whole = context.points(free_in(subscripts)) >= points
                if tensor.role != "input" and whole and (length := _group_length(subscript)):
                    grouped.setdefault((tensor, dim), length)

    for statement in statements:
        note(statement)
    result = []
    for statement in statements:
        scanned = {node.along for node in walk(*statement.expressions) if isinstance(node, Scan)}
        for axis in statement.axes if all(map(is_rectangular, statement.axes)) else ():
            if axis.start == const(0) and axis not in scanned and (length := _wanted_length(statement, axis, grouped)):
                outer, inner, old, real = pieces(axis, length, context)
                statement = moved(statement, axis, (outer, inner), context.substitution({axis: old}), real)
                note(statement)
        result.append(statement)
    return result


def _group_length(subscript: Expr) -> int | None:
    match poly(subscript).terms:
        case (((Index(),), length), ((Index(stop=Const(value=stop)) as inner,), 1)) if inner.start == const(0):
            return length if length == stop and length >= _LEAST_GROUP else None
    return None


def _wanted_length(statement: Statement, axis: Index, grouped: dict[tuple[Tensor, int], int]) -> int | None:
    for tensor, subscripts in accesses([statement]):
        for dim, subscript in enumerate(subscripts):
            match poly(subscript).expr():
                case Op(name="floordiv", args=(index, Const(value=int(length)))) if index == axis:
                    if tensor.role != "input" and length >= _LEAST_GROUP:
                        return length
                case Index() if subscript == axis and (tensor, dim) in grouped:
                    return grouped[tensor, dim]
    return None
