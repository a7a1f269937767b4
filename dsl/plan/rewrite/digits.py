"""A scatter that only rearranges, as the gradient of a pixel shuffle does, needs no atomics.

Its subscripts take an index apart, as `i // R` and `i % R`. With an axis for each part, it shows that no points meet.
"""

from dslc.plan.analysis.footprint import is_injective
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.plan.ir import name_of
from dslc.plan.rewrite.split import in_groups
from dslc.program.bounds import is_rectangular
from dslc.program.build import const, on_host, unnamed
from dslc.program.expr import Expr, Index, Op, Scan, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import poly


def split_digits(statements: list[Statement], context: Context) -> list[Statement]:
    return [_as_plain_store(store, context) or store for store in statements]


def _as_plain_store(store: Statement, context: Context) -> Statement | None:
    if not _divisions(store) or any(map(data_in, store.subscripts)) or is_injective(store, context.facts):
        return None
    if not all(map(is_rectangular, store.axes)) or any(isinstance(node, Scan) for node in nodes_in(store)):
        return None
    split = store
    while divisions := _divisions(split):
        axis, length = min(divisions, key=lambda division: context.estimate(division[1]))
        if not (finer := in_groups(split, axis, length, context)):
            return None
        split = finer
    size = context.elements(store.tensor) * store.tensor.dtype.size
    site = f"split the indices of {name_of(store)}"
    return split if is_injective(split, context.facts) and context.opts_in(site, Work(), Work(size)) else None


def _divisions(store: Statement) -> list[tuple[Index, Expr]]:
    """Each axis of which the subscripts take a remainder, with the divisor."""
    remainders = (node.args for node in walk(*store.subscripts) if isinstance(node, Op) and node.name == "mod")
    return [
        (axis, poly(divisor).expr())
        for dividend, divisor in remainders
        if isinstance(axis := unnamed(dividend), Index) and axis.start == const(0) and on_host(divisor)
    ]
