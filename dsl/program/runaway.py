"""Cuts short the ranges that data decide, once they are certain to take a subscript out of range.

A subscript that moves with its index is in range for only so many points. A longer range has a fault among its first
points already, so one corrupt offset raises IndexError at once instead of looping for hours.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dslc.dtypes import I64
from dslc.program.build import conjuncts, on_host, op, unnamed
from dslc.program.expr import FALSE, Const, Expr, Index, Op, Read, Reduce, free_in, rewriter, walk
from dslc.program.intervals import Intervals
from dslc.program.ir import Program, Statement
from dslc.program.poly import extent, poly


def without_runaways(program: Program) -> Program:
    def reduction(node: Expr) -> Expr:
        for position in range(len(node.axes)) if isinstance(node, Reduce) else ():
            assert isinstance(node, Reduce)
            axis = node.axes[position]
            if limit := _most_points(axis, _checked_reads(node.children), node.filter):
                node = _limiting_range(axis, limit)(node)
        return node

    def statement(store: Statement) -> Statement:
        for position in range(len(store.axes)):
            axis = store.axes[position]
            if limit := _most_points(axis, [*_checked_reads(store.expressions), *[store] * store.checked], store.guard):
                store = store.map(_limiting_range(axis, limit))
        return store

    rewrite = rewriter(reduction)
    return replace(program, statements=tuple(statement(store.map(rewrite)) for store in program.statements))


def _checked_reads(roots: Sequence[Expr]) -> list[Read]:
    """Those that are made at every point, and so not within a reduction that may have no points."""

    def may_be_empty(node: Expr) -> bool:
        return isinstance(node, Reduce) and not all((poly(extent(axis)).constant or 0) > 0 for axis in node.axes)

    nodes = walk(*roots, stop=may_be_empty)
    return [node for node in nodes if isinstance(node, Read) and node.guard != FALSE and node.boundary is None]


def _most_points(axis: Index, accesses: Sequence[Read | Statement], keep: Expr) -> Expr | None:
    """How many values of `axis` can be without a fault, if its points count only where `keep` holds."""
    ends = [node for node in walk(axis.start, axis.stop) if isinstance(node, Read)]
    if not ends:
        return None
    # Where one of these is false, nothing uses the range.
    given = {test for guard in (keep, *(end.guard for end in ends)) for test in conjuncts(guard)}
    given = {test for test in given if axis not in test.free}
    certain = (access for access in accesses if given.issuperset(conjuncts(access.guard)))
    return next((limit for access in certain for limit in _limits(axis, access)), None)


def _limits(axis: Index, access: Read | Statement) -> Iterator[Expr]:
    for subscript, size in zip(access.subscripts, access.tensor.shape, strict=True):
        if on_host(size) and (repeats := repeats_of(subscript, axis)):
            yield op("mul", size, repeats)


def repeats_of(subscript: Expr, axis: Index) -> int | None:
    """How many values of `axis` at most give a subscript one value."""
    varying = [(monomial, step) for monomial, step in poly(subscript).terms if axis in free_in(monomial)]
    if len(varying) != 1 or len(varying[0][0]) != 1 or abs(varying[0][1]) > 2**12:
        return None
    match unnamed(varying[0][0][0]):
        case Index() as index if index == axis:
            return 1
        case Op(name="floordiv", args=(value, Const(value=int(divisor)))) if 0 < divisor <= 2**12:
            return divisor if repeats_of(value, axis) == 1 else None
    return None


def _limiting_range(axis: Index, limit: Expr) -> Callable[[Expr], Expr]:
    points = op("add", limit, 1)
    is_modest = Intervals()(axis.start)[1] < 2**62
    start = axis.start if is_modest else op("min", axis.start, op("sub", I64.largest, points))
    shorter = replace(axis, stop=op("min", axis.stop, op("add", start, points)))
    return rewriter(lambda node: node, {axis: shorter})
