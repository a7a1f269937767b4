"""A range that other indices bound becomes a rectangle around it, with a test for its own points.

A causal `j in 0..=i` runs over its whole dimension, and a clipped `j in max(i - 3, 0)..=i` over a window. Rows can
then be held in tiles and read in vectors, scatters become gathers, and an output's zeros need no launch of their own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.plan.rewrite.owners import starts_as_zeros
from dslc.plan.rewrite.split import with_axis_replaced
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, const, on_host, op, unnamed
from dslc.program.combiners import fixed_points
from dslc.program.expr import Const, Expr, Index, Op, Read, Reduce, Scan, Var, rewriter, walk
from dslc.program.ir import Statement
from dslc.program.poly import poly
from dslc.program.simplify import Rewrite

_RAGGED_COST = 3  # times that of a point in a rectangle, with its narrow accesses and second reads


@dataclass(frozen=True)
class _Rectangle:
    axis: Index
    move: Rewrite
    real: Expr


def enclose_ranges(statements: list[Statement], context: Context) -> list[Statement]:
    def reduction(node: Expr) -> Expr:
        # A Combiner may ask for an order, and so does a short sum.
        if not isinstance(node, Reduce) or not isinstance(node.how, str):
            return node
        for old in node.axes if fixed_points(node.axes) is None else ():
            may_shift = node.how not in ("argmax", "argmin")
            if new := _around(old, node.children, (), context, may_shift=may_shift):
                keep, *values = restrict_faults(map(new.move, (node.filter, *node.values)), new.real)
                axes = tuple(new.axis if axis == old else axis for axis in node.axes)
                node = replace(node, axes=axes, values=tuple(values), filter=all_of([new.real, keep]))
        return node

    rewrite, result = rewriter(reduction), []
    for store in (statement.map(rewrite) for statement in statements):
        for old in store.axes:
            roots = (*store.axes, *store.expressions)
            if new := _around(old, roots, [store], context, may_shift=bool(store.accumulate)):
                store = with_axis_replaced(store, old, [new.axis], new.move, new.real)
                store = replace(
                    store, guard=all_of([store.guard, new.real])
                )  # which `with_axis_replaced` may leave out
        result.append(store)
    return result


def _around(
    axis: Index, roots: Sequence[Expr], stores: Sequence[Statement], context: Context, *, may_shift: bool
) -> _Rectangle | None:
    if is_rectangular(axis) or any(map(_is_scalar, walk(*axis.children))):
        return None
    nodes = list(walk(*roots))
    if any(isinstance(node, Scan) or (isinstance(node, Index) and axis in node.free - {node}) for node in nodes):
        return None
    accesses: list[Read | Statement] = [*stores, *(node for node in nodes if isinstance(node, Read))]
    bounds = [*_bounds(axis.start, "max"), *_bounds(axis.stop, "min")]
    if not all(map(context.facts.is_exact, bounds)):
        return None
    if any(map(data_in, axis.children)):
        # Data may leave most of a rectangle empty. That costs nothing where the rest has to be zeroed anyway.
        spans = [*_dimensions(axis, [store for store in stores if _pads_an_output(store)], context)]
    else:
        spans = [*(_windows(axis) if may_shift else ()), *_dimensions(axis, accesses, context)]
    if not spans:
        return None
    first, length = min(spans, key=lambda span: context.estimate(span[1]))
    rows = context.points(axis.free - {axis})
    enclosed, ragged = Work(rows * context.estimate(length)), Work(rows * context.length(axis) * _RAGGED_COST)
    if not context.opts_in(f"enclose the range of {axis.name}", enclosed, ragged):
        return None
    new = context.index(axis.name, length)
    old = (poly(first) + poly(new)).expr()
    tests = [op("ge", old, start) for start in _bounds(axis.start, "max")]
    tests += [op("lt", old, stop) for stop in _bounds(axis.stop, "min")]
    real = all_of(test for test in tests if not context.facts.holds(test))
    return _Rectangle(new, context.substitution({axis: old}), real)


def _pads_an_output(store: Statement) -> bool:
    return starts_as_zeros(store) and not store.accumulate and set(store.subscripts) == set(store.axes)


def _is_scalar(node: Expr) -> bool:
    """It may have any value, so that no rectangle is known to be near the range."""
    return isinstance(node, Var) and not node.is_size


def _bounds(end: Expr, extreme: str) -> list[Expr]:
    """The values of which an end is the greatest or the least, as `min(a, b) + 1` is of `a + 1` and `b + 1`."""
    for atom in poly(end).atoms:
        rest = poly(end) - poly(atom)
        if isinstance(node := unnamed(atom), Op) and node.name == extreme and atom not in rest.atoms:
            return [bound for arg in node.args for bound in _bounds((poly(arg) + rest).expr(), extreme)]
    return [end]


def _windows(axis: Index) -> Iterator[tuple[Expr, Expr]]:
    """The first point and the length of each moving span of a fixed length that holds the range."""
    for start in _bounds(axis.start, "max"):
        for stop in _bounds(axis.stop, "min"):
            if start.free and isinstance(length := (poly(stop) - poly(start)).expr(), Const):
                yield start, length


def _dimensions(axis: Index, accesses: Sequence[Read | Statement], context: Context) -> Iterator[tuple[Expr, Expr]]:
    """The same for the dimensions that the axis subscripts, unless both ends move: a band may be far narrower."""
    for access in accesses if any(map(on_host, axis.children)) and context.facts.at_most(0, axis.start) else ():
        for at, size in zip(access.subscripts, access.tensor.shape, strict=True):
            if at == axis and context.facts.at_most(axis.stop, size):
                yield const(0), size
