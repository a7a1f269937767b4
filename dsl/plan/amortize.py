"""Where arithmetic bounds a pointwise launch, finds an index that much of it ignores, so that points can share it."""

from collections import Counter

from dslc.operations import OPERATIONS
from dslc.plan.classes import SMALL_BATCH
from dslc.plan.context import Context
from dslc.plan.cost import LOAD_COST, bytes_a_point, power_below
from dslc.plan.ir import Group
from dslc.program.expr import Const, Index, Op, Read
from dslc.program.ir import nodes_in
from dslc.program.poly import extent

_HIDDEN = 4  # instructions for each byte moved, which the wait for memory hides
_ALONG_ROW = 4  # points that a thread is taken to have along the fastest index
_MOST_COPIES = 8
_WORTH_A_DOUBLING = 0.92
_WORTH_A_CHANGE = 0.75


def amortizing_copies(group: Group, fastest: Index, most: int, context: Context) -> tuple[Index, int] | None:
    """An index, and how many of its values, up to `most`, a thread should compute together."""
    costs = _costs(group)

    def a_point(axis: Index, copies: int) -> float:
        return sum(
            cost / (1 if axis in free else copies) / (1 if fastest in free else _ALONG_ROW)
            for free, cost in costs.items()
        )

    def best_copies(axis: Index) -> int:
        copies, limit = 1, min(most, _MOST_COPIES * 2.0**context.target.tuning.work, _room(axis, context))
        while 2 * copies <= limit and a_point(axis, 2 * copies) < _WORTH_A_DOUBLING * a_point(axis, copies):
            copies *= 2
        return copies

    moved = bytes_a_point(group.statements, group.grid, context)
    usual = a_point(fastest, 1)
    options = [(axis, best_copies(axis)) for axis in group.grid if axis != fastest]
    best = min(options, key=lambda option: a_point(*option), default=None)
    return best if best and usual > _HIDDEN * moved and a_point(*best) < _WORTH_A_CHANGE * usual else None


def _room(index: Index, context: Context) -> int:
    """The most values that a thread can take while few of them are padding. A short range may be far shorter."""
    length = context.length(index)
    return power_below(length) if isinstance(extent(index), Const) else 1 if length <= SMALL_BATCH else length // 4


def _costs(group: Group) -> Counter[frozenset[Index]]:
    """Instructions, those of subscripts included, by the indices that they vary with."""
    costs: Counter[frozenset[Index]] = Counter()
    for node in nodes_in(*group.statements):
        if isinstance(node, Op | Read) and node.free:
            costs[node.free] += OPERATIONS[node.name].cost if isinstance(node, Op) else LOAD_COST
    for statement in group.statements:
        costs[frozenset(statement.axes)] += LOAD_COST
    return costs
