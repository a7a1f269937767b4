"""Within a launch, makes loops over equal ranges one index, and runs sibling reductions in one loop."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from dslc.plan.combiners import combiner_of, items, masked, product_of
from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.program.expr import TRUE, Expr, Index, Reduce, Scan, walk
from dslc.program.ir import Statement, nodes_in
from dslc.program.simplify import normal


def share_indices(group: Group, context: Context) -> Group:
    """Afterwards a row that is reduced and then scaled is read by one expression, and so loaded once."""
    pools: dict[tuple[Expr, Expr, bool], list[Index]] = defaultdict(list)
    done: dict[tuple[Expr, frozenset[tuple[Index, Index]]], Expr] = {}

    def bind(axes: Sequence[Index], outer: Mapping[Index, Index], *, serial: bool = False) -> dict[Index, Index]:
        names = dict(outer)
        for axis in axes:
            start, stop = rename(axis.start, names), rename(axis.stop, names)
            pool = pools[start, stop, serial]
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

    return replace(group, phases=tuple(map(renamed, group.phases)))


def join_siblings(group: Group, looped: set[Index]) -> Group:
    """Independent reductions over the same looped axes become one reduction of a longer tuple."""
    phases = [replace(phase, statements=_joined(phase.statements, looped)) for phase in group.phases]
    return replace(group, phases=tuple(phases))


def _joined(statements: tuple[Statement, ...], looped: set[Index]) -> tuple[Statement, ...]:
    height: dict[Expr, int] = {}  # reductions of one height cannot hold one another
    siblings: dict[object, dict[Reduce, None]] = defaultdict(dict)
    for node in nodes_in(*statements):
        height[node] = max((height[child] for child in node.children), default=0) + isinstance(node, Reduce)
        if isinstance(node, Reduce) and not looped.isdisjoint(node.axes) and _can_join(node):
            siblings[node.axes, node.free, height[node]][items(node)[0]] = None
    places: dict[Expr, tuple[Reduce, int]] = {}
    for family in siblings.values():
        if len(family) > 1:
            joint = _product(list(family))
            places |= {part: (joint, at) for at, part in enumerate(part for node in family for part in items(node))}
    done: dict[Expr, Expr] = {}

    def rewrite(node: Expr) -> Expr:
        if node not in done:
            done[node] = (items(places[node][0])[places[node][1]] if node in places else node).map(rewrite)
        return done[node]

    return tuple(statement.map(rewrite) for statement in statements) if places else statements


def _can_join(node: Reduce) -> bool:
    return combiner_of(node).commutative and not any(isinstance(part, Scan) for part in walk(node))


def _product(nodes: Sequence[Reduce]) -> Reduce:
    values = tuple(value for node in nodes for value in node.values)
    keep = nodes[0].filter
    if any(node.filter != keep for node in nodes):
        keep, values = TRUE, tuple(v for node in nodes for v in masked(node.filter, node.values, combiner_of(node)))
    return Reduce(values[0].dtype, product_of([combiner_of(node) for node in nodes]), nodes[0].axes, values, keep)
