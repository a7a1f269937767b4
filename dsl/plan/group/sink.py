"""Moves a launch's smaller results to its end, where their reductions can ride in the loops of the larger ones."""

from collections import Counter, defaultdict
from dataclasses import replace

from dslc.plan.analysis.accesses import accesses
from dslc.plan.ir import Group, Phase
from dslc.program.expr import Index, Reduce, Scan, Tensor
from dslc.program.ir import Statement, nodes_in


def sink_reductions(group: Group) -> Group:
    """Column sums then take no pass of their own, whether they were written before the rows' stores or after."""
    statements = group.statements
    deepest = max(len(store.axes) for store in statements)
    if deepest == len(group.grid):
        return group
    written = {store.tensor for store in statements}
    users = Counter(tensor for store in statements for tensor in _tensors_touched(store))

    def sinks(store: Statement) -> bool:
        alone = all(users[tensor] == 1 for tensor in _tensors_touched(store) & written)
        kinds = {type(node) for node in nodes_in(store)}
        return len(store.axes) < deepest and alone and Reduce in kinds and Scan not in kinds

    phases: list[Phase] = []
    sunk: dict[tuple[Index, ...], list[Statement]] = defaultdict(list)
    for phase in group.phases:
        kept: list[Statement] = []
        for store in phase.statements:
            inner = tuple(axis for axis in phase.inner if axis in store.axes)
            (sunk[inner] if sinks(store) else kept).append(store)
        if kept:
            looping = any(len(store.axes) > len(group.grid) for store in kept)
            phases.append(Phase(phase.inner if looping else (), tuple(kept)))
            if sunk and len(phases) > 1 and _can_merge(*phases[-2:]):
                phases[-2:] = [Phase(phases[-2].inner, (*phases[-2].statements, *kept))]
    return replace(group, phases=(*phases, *(Phase(inner, tuple(stores)) for inner, stores in sunk.items())))


def _tensors_touched(*statements: Statement) -> set[Tensor]:
    return {tensor for tensor, _ in accesses(statements)}


def _can_merge(first: Phase, second: Phase) -> bool:
    """Whether two phases have the same loops, and neither touches what the other writes."""
    if set(first.inner) != set(second.inner):
        return False
    if any(isinstance(node, Scan) for node in nodes_in(*first.statements, *second.statements)):
        return False
    return all(
        _tensors_touched(*one.statements).isdisjoint(store.tensor for store in other.statements)
        for one, other in ((first, second), (second, first))
    )
