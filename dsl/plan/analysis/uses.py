"""The conditions under which each value of a launch matters."""

from collections.abc import Sequence

from dslc.plan.context import Context
from dslc.plan.estimates import data_in
from dslc.program.bounds import inside
from dslc.program.build import conjuncts, op
from dslc.program.combiners import combiner_of
from dslc.program.expr import Expr, Named, Op, Reduce
from dslc.program.ir import Statement, nodes_in

Uses = dict[Expr, list[Expr]]


def conditions_of_use(statements: Sequence[Statement], context: Context) -> Uses:
    """For each node, tests that all hold at a point where its value has any effect."""
    uses: Uses = {}

    def use(used: Expr, conditions: list[Expr]) -> None:
        uses[used] = [test for test in uses.get(used, conditions) if test in conditions]

    for store in statements:
        # Not a scatter's own bounds, for which the load of its values would have to wait.
        bounds = conjuncts(inside(store.subscripts, store.tensor.shape, context.facts))
        use(store.value, [*conjuncts(store.guard), *(test for test in bounds if not data_in(test))])
        for expr in (*store.axes, store.guard, *store.subscripts):
            use(expr, [])
    for node in reversed(nodes_in(*statements)):
        conditions = uses[node]
        match node:
            case Op(name="where", args=(test, if_true, if_false)):
                use(test, conditions)
                use(if_true, [*conditions, *conjuncts(test)])
                use(if_false, [*conditions, *conjuncts(op("not", test))])
            case Reduce() if combiner_of(node).commutative:
                for value in node.values:
                    use(value, conjuncts(node.filter))
                for child in (*node.axes, node.filter):
                    use(child, [])
            case _:
                # What addresses, faults, ranges and other points follow is always needed.
                for child in node.children:
                    use(child, conditions if isinstance(node, Op | Named) else [])
    return uses
