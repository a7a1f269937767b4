"""Reductions of pairs whose first item is an extreme, as two plain ones. A kernel with views has no others."""

from collections.abc import Callable

from dslc.lower.functions import Items
from dslc.program.build import op
from dslc.program.combiners import combine, simple
from dslc.program.expr import Combiner


def in_two_passes(combiner: Combiner, pairs: Items, reduce: Callable[[Combiner, Items], Items]) -> Items | None:
    """First the extreme, and then what the second items give beside it."""
    if len(pairs) != 2 or not combiner.commutative:
        return None
    value, second = pairs
    if form := combiner.levelled:
        [top] = reduce(simple("max", value.dtype), (value,))
        [below] = combine(form.items, [top], pairs)
        return top, *reduce(form.combiner, (op("where", op("eq", value, top), second, below),))
    if combiner.name in ("argmax", "argmin"):
        [best] = reduce(simple(combiner.name.removeprefix("arg"), value.dtype), (value,))
        wins = op("or", op("eq", value, best), op("isnan", value)) if value.dtype.is_float else op("eq", value, best)
        return best, *reduce(simple("min", second.dtype), (op("where", wins, second, combiner.identity[1]),))
    return None
