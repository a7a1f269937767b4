"""What a launch needs in order to hold rows in registers while it overwrites them: tiles that take each row whole."""

import math
from collections.abc import Collection, Sequence

from dslc.plan.analysis.accesses import nests, power_above
from dslc.plan.analysis.exchanges import MOST_PARTNERS, spans
from dslc.plan.context import Context
from dslc.program.bounds import is_rectangular
from dslc.program.combiners import combiner_of
from dslc.program.expr import Expr, Index, Reduce, Scan, Tensor
from dslc.program.ir import Statement, nodes_in


def held_spans(
    statements: Sequence[Statement], grid: Collection[Index], held: Collection[Tensor], context: Context
) -> dict[Index, int]:
    """The least size of a tile, for each index that a block goes through to store to a `held` tensor."""
    axes = (axis for store in statements if store.tensor in held for axis in store.axes if axis not in grid)
    return {axis: power_above(context.longest(axis) or 1) for axis in axes}


def rows_fit(
    statements: Sequence[Statement], grid: Collection[Index], held: Collection[Tensor], context: Context
) -> bool:
    """Whether there are such tiles. Indices over equal ranges may yet become one."""
    needed = held_spans(statements, grid, held, context)
    if any(context.longest(axis) is None for axis in needed):
        return False
    if spans(statements) or any(map(_limits_tiles, nodes_in(*statements))):
        return False

    def span(index: Index) -> int:
        return max((size for axis, size in needed.items() if axis.children == index.children), default=1)

    return all(math.prod(map(span, nest - set(grid))) <= MOST_PARTNERS for nest in nests(statements))


def _limits_tiles(node: Expr) -> bool:
    if isinstance(node, Reduce):
        combiner = combiner_of(node)
        return combiner.fixes_grouping or not combiner.commutative
    return isinstance(node, Scan) or (isinstance(node, Index) and not is_rectangular(node))
