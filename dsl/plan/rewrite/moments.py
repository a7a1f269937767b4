"""A mean, and the sum of squares around it, take one pass.

The pass adds up values and their squares in f64, where the square of an f32 is exact. What cancels afterwards costs
no more than the mean's own rounding in f32 does, however far from zero the data lies. Such sums need no division and
no rescaling, and split into lanes and chunks as any others do.

A covariance keeps its two passes: as written it is NaN where products overflow with both signs, which no sum shows.
"""

from dataclasses import replace

from dslc.dtypes import F32, F64
from dslc.plan.analysis.statistics import Statistic, Statistics, takes_one_pass
from dslc.plan.context import Context
from dslc.plan.rewrite.expand import point_count
from dslc.program.build import cast, const, op
from dslc.program.combiners import is_box, items, product_of, simple
from dslc.program.expr import Expr, Op, Read, Reduce
from dslc.program.ir import Statement

_F64_OPERATIONS = 4  # of a point


def merge_moments(statements: list[Statement], context: Context) -> list[Statement]:
    statistics = Statistics(statements, context)
    result = {store: [store] for store in statements}
    widened: dict[Statement, list[Read]] = {}
    for store, node in statistics.sums():
        found = _centred_on(node, statistics)
        if found is None or not takes_one_pass(store, node, _F64_OPERATIONS * context.target.card.f64_cost, context):
            continue
        total, centre = found
        if total.store not in widened:
            stores, reads = zip(*_wide_sums(total, context), strict=True)
            widened[total.store] = list(reads)
            result[total.store] = [*stores, replace(total.store, value=cast(reads[0], F32))]
        values, squares, *counted = (replace(read, subscripts=total.read.subscripts) for read in widened[total.store])
        count = counted[0] if counted else cast(point_count(node, context), F64)
        result[store] = [replace(store, value=cast(_around(cast(centre, F64), values, squares, count), F32))]
    return [new for store in statements for new in result[store]]


def _centred_on(node: Reduce, statistics: Statistics) -> tuple[Statistic, Expr] | None:
    """For `sum((x - mean(x)) ** 2)`, the sum of `x` and the mean."""
    match statistics.spelled_out(node.values[0]):
        case Op(name="mul", args=(Op(name="sub") as gap, same)) if gap == same and node.dtype == F32:
            for value, centre in (gap.args, gap.args[::-1]):
                if isinstance(centre, Op) and centre.name in ("div", "mul") and centre.free.isdisjoint(node.axes):
                    parts = centre.args[: 1 if centre.name == "div" else 2]
                    for total in (statistics.find(part, simple("sum", F32), node) for part in parts):
                        if total and total.value == value:
                            return total, centre
    return None


def _wide_sums(total: Statistic, context: Context) -> list[tuple[Statement, Read]]:
    """The sums of the values and of their squares, and then a count unless the ranges give it."""
    origin, value = total.store, cast(total.node.values[0], F64)
    terms = {"wide": value, "squares": op("mul", value, value)}
    if not is_box(total.node):
        terms["count"] = const(1, F64)
    together = replace(total.node, how=product_of([simple("sum", F64)] * len(terms)), values=tuple(terms.values()))
    parts = zip(terms, items(together), strict=True)
    return [context.stored(f"{origin.tensor.name}_{name}", part, origin.axes, origin) for name, part in parts]


def _around(centre: Expr, values: Expr, squares: Expr, count: Expr) -> Expr:
    """The sum of `(x - centre) ** 2`, grouped so that large terms cancel before they are rounded."""
    excess = op("sub", values, op("mul", count, centre))
    total = op("sub", op("sub", squares, op("mul", centre, values)), op("mul", centre, excess))
    return op("where", op("eq", count, 0), 0, op("max", total, 0))
