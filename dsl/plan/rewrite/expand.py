"""Turns every reduction and scan into one form: a Combiner, over plain inclusive points."""

import math
from collections.abc import Sequence
from dataclasses import replace

from dslc.dtypes import I32, I64, DType
from dslc.operations import ORDERED_POINTS
from dslc.plan.context import Context
from dslc.program.build import cast, const, op, product
from dslc.program.combiners import (
    Items,
    arguments_of,
    combiner_from,
    combiner_of,
    exclusive,
    exponential_sum,
    fixed_points,
    float_product,
    is_box,
    items,
    linear_scan,
    masked,
    segmented,
    simple,
    working_type,
)
from dslc.program.expr import FALSE, TRUE, Combiner, Expr, Index, Reduce, Scan, rewriter
from dslc.program.intervals import fits
from dslc.program.ir import Statement
from dslc.program.poly import count_of, extent


def expand_combiners(statements: list[Statement], context: Context) -> list[Statement]:
    def expand(node: Expr) -> Expr:
        if isinstance(node, Reduce) and isinstance(node.how, str):
            return _reduction(node, node.how, context)
        return _scan(node, context) if isinstance(node, Scan) else node

    rewrite = rewriter(expand)
    return [statement.map(rewrite) for statement in statements]


def _reduction(node: Reduce, how: str, context: Context) -> Expr:
    value = node.values[0]
    match how:
        case "mean":
            total = _reduction(node, "sum", context)
            return op("div", total, cast(point_count(node, context), total.dtype))
        case "logsumexp":
            pair = replace(node, how=exponential_sum(node.dtype), values=(value, const(1, node.dtype)))
            top, total = items(pair)
            return op("add", top, op("log", total))
        case "argmax" | "argmin":
            return _arg_extreme(node, how, context)
        case "sum" | "prod" if node.dtype.is_float and 0 < (fixed_points(node.axes) or 0) <= ORDERED_POINTS:
            combiner = simple(how, node.dtype)
            start = const(-0.0 if how == "sum" else 1, node.dtype)  # adding to -0.0 changes no bit
            ordered = replace(combiner, identity=(start,), commutative=False, serial=True)
            return Reduce(node.dtype, ordered, node.axes, masked(node.filter, [value], combiner))
        case "prod" if node.dtype.is_float:
            return float_product(node, lambda part: part)
    dtype = _sum_type(value, node.axes, context) if how == "sum" else working_type(node.dtype)
    combiner = _of_type(simple(how, node.dtype if how in ("max", "min") else dtype), how, dtype)
    return cast(Reduce(dtype, combiner, node.axes, (cast(value, dtype),), node.filter), node.dtype)


def _of_type(combiner: Combiner, how: str, dtype: DType) -> Combiner:
    """`combiner` in a wider type, with the identity that it had."""
    return replace(simple(how, dtype), identity=(const(combiner.identity[0].value, dtype),))


def _sum_type(value: Expr, axes: Sequence[Index], context: Context) -> DType:
    """An integer sum takes 32 bits if this class of arguments cannot overflow them."""
    if value.dtype != I64:
        return value.dtype
    low, high = context.intervals(value)
    most = int(I32.largest) // max(-low, high, 1)  # points whose sum fits
    lengths = [extent(axis) for axis in axes]
    if math.prod(max(context.intervals(length)[1], 1) for length in lengths) <= most:
        return I32
    bounds = [context.longest(axis) or most + 1 for axis in axes]
    if (spare := most // math.prod(bounds)) == 0:
        return I64
    for length, bound, room in zip(lengths, bounds, [spare, *[1] * len(axes)], strict=False):
        context.assume(length, bound * room)
    return I32


def point_count(node: Reduce, context: Context) -> Expr:
    if is_box(node):
        lengths = [count_of(axis) for axis in node.axes]
        return product(length if context.facts.at_most(0, length) else op("max", length, 0) for length in lengths)
    return _reduction(Reduce(I64, "sum", node.axes, (cast(node.filter, I64),)), "sum", context)


def _arg_extreme(node: Reduce, how: str, context: Context) -> Expr:
    (axis,), (value,) = node.axes, node.values
    low, high = context.intervals(axis)
    position_type = I32 if fits((low, high + 1), I32) else I64
    nowhere = position_type.largest
    worst = simple(how[3:], value.dtype).identity[0].value
    no_better = "le" if how == "argmax" else "ge"

    def beats(b: Expr, a: Expr) -> Expr:
        better = op("not", op(no_better, b, a))
        return op("and", better, op("not", op("isnan", a))) if a.dtype.is_float else better

    def choose(take: Expr, a: Items, b: Items) -> tuple[Expr, ...]:
        return tuple(op("where", take, new, old) for old, new in zip(a, b, strict=True))

    def results(a: Items, b: Items) -> Items:
        wins_tie = op("and", op("not", beats(a[0], b[0])), op("lt", b[1], a[1]))
        return choose(op("or", beats(b[0], a[0]), wins_tie), a, b)

    combiner = combiner_from(how, [(worst, value.dtype), (nowhere, position_type)], results, commutative=True)
    a, b = arguments_of([value.dtype, position_type])
    # Without a filter, a step can pass over the worst value: if there is no other, the first point wins.
    unfiltered = node.filter == TRUE
    takes = beats(b[0], a[0]) if unfiltered else op("or", beats(b[0], a[0]), op("eq", a[1], nowhere))
    combiner = replace(combiner, step=choose(takes, a, b))
    best, position = items(Reduce(value.dtype, combiner, node.axes, (value, cast(axis, position_type)), node.filter))
    if unfiltered:
        first = op("where", op("lt", axis.start, axis.stop), axis.start, -1)
        return op("where", op("eq", best, worst), first, cast(position, I64))
    return op("where", op("eq", position, nowhere), const(-1), cast(position, I64))


def _scan(node: Scan, context: Context) -> Expr:
    if isinstance(node.how, Combiner):
        return node if node.how.paired else _plain_scan(node)
    if node.how == "linrec":
        return _plain_scan(linear_scan(node))
    if node.how == "prod" and node.dtype.is_float:
        return float_product(node, _plain_scan)
    dtype = _sum_type(node.values[0], [node.along], context) if node.how == "sum" else working_type(node.dtype)
    combiner = _of_type(simple(node.how, node.dtype if node.how in ("max", "min") else dtype), node.how, dtype)
    own = cast(node.values[0], dtype)
    subtracts = node.exclusive and node.how == "sum" and not dtype.is_float
    result = _plain_scan(replace(node, dtype=dtype, how=combiner, values=(own,), exclusive=node.exclusive != subtracts))
    return cast(op("sub", result, own) if subtracts else result, node.dtype)


def _plain_scan(node: Scan) -> Scan:
    """The same scan, with its options but `reverse` taken into the combiner."""
    combiner, values = combiner_of(node), node.values
    if node.exclusive:
        combiner, values = exclusive(combiner), (*combiner.identity, *values)
    if node.reset != FALSE:
        combiner, values = segmented(combiner), (*values, node.reset)
    return Scan(node.dtype, combiner, node.along, values, node.reverse, item=node.item)
