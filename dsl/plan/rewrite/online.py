"""A maximum and the sum of exponentials below it take one pass over a row that does not fit in registers."""

import math
from dataclasses import replace

from dslc.plan.combiners import combiner_of, exponential_sum, items, simple
from dslc.plan.context import Context
from dslc.program.build import const, op
from dslc.program.expr import Expr, Named, Op, Read, Reduce, rewriter
from dslc.program.ir import Statement


def fuse_exponential_sums(statements: list[Statement], context: Context) -> list[Statement]:
    places = {(store.tensor, store.version): at for at, store in enumerate(statements)}
    result = [[store] for store in statements]
    for at, store in enumerate(statements):
        found = _shifted_exponentials(store.value)
        if found is None or context.points(found[0].axes) <= context.target.card.block_points:
            continue
        exponents, top = found
        source = places.get((top.tensor, top.version))
        if source is None or not _is_maximum_of(statements[source], top, exponents, context):
            continue
        first = statements[source]
        assert isinstance(first.value, Reduce)
        largest, total = _pair(first.value)
        total_store, total_read = context.stored(f"{store.tensor.name}_scaled", total, first.axes, store)
        result[source] = [replace(first, value=largest), *result[source][1:], total_store]
        total_here = replace(total_read, subscripts=top.subscripts)
        # Below an infinite maximum the sum as written is NaN, unless it has no points.
        undefined = op("and", op("isinf", top), op("gt", total_here, 0))
        result[at] = [replace(store, value=op("where", undefined, const(math.nan, top.dtype), total_here))]
    return [store for stores in result for store in stores]


def _shifted_exponentials(total: Expr) -> tuple[Reduce, Read] | None:
    """For `sum(exp(v - top))`, the same reduction over `v`, and `top`."""
    if isinstance(total, Reduce) and _reduces(total, "sum"):
        match _bare(total.values[0]):
            case Op(name="exp", args=(Op(name="sub", args=(value, Read() as top)),)):
                return replace(total, values=(value,)), top
    return None


def _reduces(node: Expr, how: str) -> bool:
    return isinstance(node, Reduce) and node.dtype.is_float and combiner_of(node) == simple(how, node.dtype)


def _pair(node: Reduce) -> list[Reduce]:
    return items(replace(node, how=exponential_sum(node.dtype), values=(node.values[0], const(1, node.dtype))))


def _bare(expr: Expr) -> Expr:
    return rewriter(lambda node: node.value if isinstance(node, Named) else node)(expr)


def _is_maximum_of(store: Statement, read: Read, total: Reduce, context: Context) -> bool:
    """Whether `read` gives the maximum of the very points that `total` reduces."""
    largest = store.value
    if not (_reduces(largest, "max") and isinstance(largest, Reduce) and store.subscripts == store.axes):
        return False
    if [(axis.start, axis.stop) for axis in largest.axes] != [(axis.start, axis.stop) for axis in total.axes]:
        return False
    if read.free & set(total.axes) or not all(map(context.facts.within, read.subscripts, read.tensor.shape)):
        return False
    point = dict(zip((*store.axes, *largest.axes), (*read.subscripts, *total.axes), strict=True))
    move = context.substitution(point)
    return [_bare(move(e)) for e in (largest.filter, *largest.values)] == [*map(_bare, (total.filter, *total.values))]
