"""Makes one axis of two that only ever walk contiguous tensors together. Short or odd rows then waste no lanes."""

from dataclasses import replace

from dslc.plan.analysis.accesses import accesses
from dslc.plan.context import Context
from dslc.plan.ir import Group, Phase
from dslc.program.build import const
from dslc.program.expr import FALSE, Expr, Index, Read, Tensor, free_in, rewriter, walk


def flatten_rows(group: Group, context: Context) -> Group:
    if len(group.phases) > 1 or group.phases[0].inner:
        return group
    pairs = (subscripts[-2:] for _, subscripts in accesses(group.statements) if len(subscripts) > 1)
    for outer, inner in dict.fromkeys(pairs):
        if isinstance(outer, Index) and isinstance(inner, Index) and _can_flatten(group, outer, inner, context):
            return flatten_rows(_flattened(group, outer, inner, context), context)
    return group


def _can_flatten(group: Group, outer: Index, inner: Index, context: Context) -> bool:
    both = {outer, inner}
    if len(both & set(group.grid)) < 2 or {outer.start, inner.start} != {const(0)}:
        return False
    if not all(context.facts.at_most(0, i.stop) for i in both) or (group.link and both & set(group.link.indices)):
        return False
    walked = {tensor for tensor, subscripts in accesses(group.statements) if not both.isdisjoint(free_in(subscripts))}
    for tensor, subscripts in accesses(group.statements):
        if tensor in walked:
            whole = subscripts[-2:] == (outer, inner) and tensor.shape[-2:] == (outer.stop, inner.stop)
            if not (
                whole and both.isdisjoint(free_in(subscripts[:-2])) and context.layout(tensor).dense >= len(subscripts)
            ):
                return False
    # Nothing else may look at the indices themselves.
    nodes = list(walk(*(expr for store in group.statements for expr in (store.guard, store.value))))
    others = [child for node in nodes for child in ((node.fill,) if isinstance(node, Read) else node.children)]
    faults = any(isinstance(node, Read) and node.guard != FALSE for node in nodes)
    plain = not any(store.checked or store.value in both for store in group.statements)
    return plain and not faults and both.isdisjoint(others)


def _flattened(group: Group, outer: Index, inner: Index, context: Context) -> Group:
    flat = context.index(inner.name, context.op("mul", outer.stop, inner.stop))

    def viewed(tensor: Tensor, subscripts: tuple[Expr, ...]) -> tuple[Tensor, tuple[Expr, ...]]:
        if subscripts[-2:] != (outer, inner):
            return tensor, subscripts
        return context.view(tensor, (*tensor.shape[:-2], flat.stop)), (*subscripts[:-2], flat)

    def read(node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        tensor, subscripts = viewed(node.tensor, node.subscripts)
        return replace(node, tensor=tensor, subscripts=subscripts)

    grid = tuple(flat if axis == inner else axis for axis in group.grid if axis != outer)
    statements, rewrite = [], rewriter(read)
    for store in group.statements:
        tensor, subscripts = viewed(store.tensor, store.subscripts)
        statements.append(replace(store, tensor=tensor, subscripts=subscripts, axes=grid).map(rewrite))
    return replace(group, grid=grid, phases=(Phase((), tuple(statements)),))
