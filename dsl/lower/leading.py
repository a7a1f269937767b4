"""Reductions of pairs whose first item is an extreme, as plain ones. A kernel with views has no others."""

import math
from collections.abc import Callable

from dslc.lower.functions import Items
from dslc.program.build import op
from dslc.program.combiners import combine, simple
from dslc.program.expr import Combiner, Expr


def in_plain_passes(combiner: Combiner, pairs: Items, reduce: Callable[..., Items]) -> Items | None:
    """First the extreme, and then what the second items give beside it. `reduce` also takes a `name`."""
    if len(pairs) != 2 or not combiner.commutative:
        return None
    value, second = pairs
    if form := combiner.levelled:
        [top] = reduce(simple("max", value.dtype), (value,), name="top")
        [below] = combine(form.items, [top], pairs)
        return top, *reduce(form.combiner, (op("where", op("eq", value, top), second, below),), name="total")
    if combiner.name not in ("argmax", "argmin"):
        return None
    worst, nowhere = combiner.identity
    extreme, least = simple(combiner.name.removeprefix("arg"), value.dtype), simple("min", second.dtype)

    def first(test: Expr, name: str) -> Expr:
        return reduce(least, (op("where", test, second, nowhere),), name=name)[0]

    if not value.dtype.is_float:
        [best] = reduce(extreme, (value,), name="best")
        return best, first(op("eq", value, best), "best_at")
    # A pass of its own for NaN is cheaper than an extreme that keeps it.
    [best] = reduce(extreme, (op("where", op("isnan", value), worst, value),), name="best")
    best_at, nan_at = first(op("eq", value, best), "best_at"), first(op("isnan", value), "nan_at")
    has_nan = op("ne", nan_at, nowhere)
    return op("where", has_nan, math.nan, best), op("where", has_nan, nan_at, best_at)
