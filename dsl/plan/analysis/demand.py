"""Finds the rows that need not be loaded, since data decide that nothing uses them."""

from collections.abc import Sequence

from dslc.plan.analysis.accesses import fastest_index
from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.program.build import all_of, conjuncts, op
from dslc.program.expr import Expr, Named, Op, Read, Tensor, free_in
from dslc.program.ir import Statement, nodes_in, reads_in

Place = tuple[Tensor, int, tuple[Expr, ...]]  # a tensor, its version and subscripts


def demands(statements: Sequence[Statement], context: Context) -> dict[Place, Expr]:
    """For each place that is read, a condition that holds wherever its value matters, and alike along a row."""
    under: dict[Expr | Place, list[Expr]] = {}

    def use(used: Expr | Place, conditions: list[Expr]) -> None:
        under[used] = [test for test in under.get(used, conditions) if test in conditions]

    for store in statements:
        use(store.value, _on_data(store.guard))
        for expr in (*store.axes, store.guard, *store.subscripts):
            use(expr, [])
    for node in reversed(nodes_in(*statements)):
        conditions = under[node]
        match node:
            case Op(name="where", args=(test, if_true, if_false)):
                use(test, conditions)
                use(if_true, [*conditions, *_on_data(test)])
                use(if_false, [*conditions, *_on_data(op("not", test))])
            case _:
                # What addresses, faults, ranges and other points follow is always needed.
                for child in node.children:
                    use(child, conditions if isinstance(node, Op | Named) else [])
        if isinstance(node, Read):
            indices, along = free_in(node.subscripts), fastest_index(node.tensor, node.subscripts, context)
            by_row = [test for test in conditions if along and test.free <= indices - {along}]
            use((node.tensor, node.version, node.subscripts), by_row)
    return {place: all_of(conditions) for place, conditions in under.items() if isinstance(place, tuple)}


def _on_data(condition: Expr) -> list[Expr]:
    return [test for test in conjuncts(condition) if test.free and data_in(test)]


def shares(statements: Sequence[Statement], context: Context) -> dict[Read | Statement, float]:
    """The share of its points that each access is made at, where anything is known of its condition."""
    found: dict[Read | Statement, float] = {}
    if context.estimate.chances:
        wanted = demands(statements, context)
        found |= {store: context.estimate.chance(store.guard) for store in statements}
        for read in reads_in(*statements):
            found[read] = context.estimate.chance(wanted[read.tensor, read.version, read.subscripts])
    for store in statements:
        if not store.accumulate and _on_data(store.guard):  # it will hardly store to each element more than once
            found[store] = min(found.get(store, 1), context.elements(store.tensor) / context.points(store.axes))
    return found
