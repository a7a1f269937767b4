"""Finds the rows that need not be loaded, since data decide that nothing uses them."""

from collections.abc import Sequence

from dslc.plan.analysis.accesses import fastest_index
from dslc.plan.analysis.uses import Uses, conditions_of_use
from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.program.build import all_of, conjuncts
from dslc.program.expr import Expr, Read, Tensor, free_in
from dslc.program.ir import Statement, reads_in

Place = tuple[Tensor, int, tuple[Expr, ...]]  # a tensor, its version and subscripts


def demands(uses: Uses, context: Context) -> dict[Place, Expr]:
    """For each place that is read, a condition on data that holds wherever its value matters, and alike along a row."""
    under: dict[Place, list[Expr]] = {}
    for read, conditions in uses.items():
        if isinstance(read, Read):
            indices, along = free_in(read.subscripts), fastest_index(read.tensor, read.subscripts, context)
            by_row = [test for test in _on_data(all_of(conditions)) if along and test.free <= indices - {along}]
            place = read.tensor, read.version, read.subscripts
            under[place] = [test for test in under.get(place, by_row) if test in by_row]
    return {place: all_of(conditions) for place, conditions in under.items()}


def _on_data(condition: Expr) -> list[Expr]:
    return [test for test in conjuncts(condition) if test.free and data_in(test)]


def shares(statements: Sequence[Statement], context: Context) -> dict[Read | Statement, float]:
    """The share of its points that each access is made at, where anything is known of its condition."""
    found: dict[Read | Statement, float] = {}
    if context.estimate.chances:
        wanted = demands(conditions_of_use(statements, context), context)
        found |= {store: context.estimate.chance(store.guard) for store in statements}
        for read in reads_in(*statements):
            found[read] = context.estimate.chance(wanted[read.tensor, read.version, read.subscripts])
    for store in statements:
        if not store.accumulate and _on_data(store.guard):  # it will hardly store to each element more than once
            found[store] = min(found.get(store, 1), context.elements(store.tensor) / context.points(store.axes))
    return found
