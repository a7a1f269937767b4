"""Within a launch, makes loops over equal ranges one index."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dslc.plan.analysis.accesses import accesses
from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.program.combiners import combiner_of
from dslc.program.expr import Expr, Index, Reduce
from dslc.program.ir import nodes_in
from dslc.program.simplify import normal


def share_indices(group: Group, context: Context) -> Group:
    """Afterwards a row that is reduced and then scaled is read by one expression, and so loaded once."""
    pools: dict[tuple[Expr, Expr, bool], list[Index]] = defaultdict(list)
    done: dict[tuple[Expr, frozenset[tuple[Index, Index]]], Expr] = {}
    indices = (node for node in nodes_in(*group.statements) if isinstance(node, Index))
    bounding = {outer for index in indices for outer in index.free - {index}}  # these take one value at a time

    def bind(axes: Sequence[Index], outer: Mapping[Index, Index], *, serial: bool = False) -> dict[Index, Index]:
        names = dict(outer)
        for axis in axes:
            start, stop = rename(axis.start, names), rename(axis.stop, names)
            pool = pools[start, stop, serial or axis in bounding]
            free = [index for index in pool if index not in names.values()]
            if not free:
                pool.append(context.index(axis.name, stop, start))
            names[axis] = free[0] if free else pool[-1]
        return names

    def rename(node: Expr, names: Mapping[Index, Index]) -> Expr:
        if isinstance(node, Index):
            return names[node]
        key = node, frozenset((index, names[index]) for index in node.free)
        if key not in done:
            inner: Mapping[Index, Index] = dict(key[1])
            if isinstance(node, Reduce):
                inner = bind(node.axes, inner, serial=combiner_of(node).serial)
            done[key] = normal(node.map(lambda child: rename(child, inner)), context.facts)
        return done[key]

    def renamed(phase: Phase) -> Phase:
        names = bind(phase.inner, {axis: axis for axis in group.grid})
        statements = (statement.map(lambda expr: rename(expr, names)) for statement in phase.statements)
        return Phase(tuple(names[axis] for axis in phase.inner), tuple(statements))

    return replace(group, phases=tuple(renamed(part) for phase in group.phases for part in _reductions_last(phase)))


def _reductions_last(phase: Phase) -> list[Phase]:
    """A reduction that is stored beside a loop's stores comes after that loop, so that it can ride in it."""
    within = tuple(store for store in phase.statements if not set(store.axes).isdisjoint(phase.inner))
    written = {store.tensor for store in within}
    beside = tuple(store for store in phase.statements if store not in within)
    reduces = any(isinstance(node, Reduce) for node in nodes_in(*beside))
    if not (within and reduces and written.isdisjoint(tensor for tensor, _ in accesses(beside))):
        return [phase]
    return [Phase(phase.inner, within), Phase((), beside)]
