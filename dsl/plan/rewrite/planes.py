"""Makes one index of two that only ever walk contiguous tensors together, as `h` and `w` do in a norm of images.

Short or odd rows then waste no lanes, and a plane is cut into chunks as a long row is.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from dslc.plan.analysis.accesses import accesses
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.program.build import const
from dslc.program.combiners import combiner_of
from dslc.program.expr import FALSE, Expr, Index, Read, Reduce, Tensor, rewriter
from dslc.program.ir import Statement, nodes_in

Pair = tuple[Index, Index]  # the outer one first


def merge_planes(statements: list[Statement], context: Context) -> list[Statement]:
    """Launches without reductions are flattened on their own, later."""
    reductions = [set(node.axes) for node in nodes_in(*statements) if isinstance(node, Reduce)]
    found = pairs_in(statements) if reductions else {}
    for lengths in dict.fromkeys((outer.stop, inner.stop) for outer, inner in found):
        alike = [pair for pair in found if (pair[0].stop, pair[1].stop) == lengths]
        helps = any(found[pair] or any(set(pair) <= axes for axes in reductions) for pair in alike)
        if helps and can_merge(statements, alike, context):
            if not context.choose("merge dimensions", dict.fromkeys([True, False], Work())):
                break
            flat = {pair: merged_index(pair, _name(*pair), context) for pair in alike}
            for index in flat.values():
                context.narrow(index.stop)
            return merge_planes(on_merged_planes(statements, flat, context), context)
    return statements


def _name(outer: Index, inner: Index) -> str:
    return f"{outer.name}_{inner.name}" if outer.name.strip(".") else inner.name


def pairs_in(statements: Sequence[Statement]) -> dict[Pair, bool]:
    """The indices that stand side by side in subscripts, and whether they ever stand last. Those come first."""
    found: dict[Pair, bool] = {}
    for _, subscripts in accesses(statements):
        for outer, inner in pairwise(subscripts):
            if isinstance(outer, Index) and isinstance(inner, Index):
                found[outer, inner] = found.get((outer, inner)) or inner == subscripts[-1]
    return dict(sorted(found.items(), key=lambda entry: not entry[1]))


def can_merge(statements: Sequence[Statement], pairs: Sequence[Pair], context: Context) -> bool:
    indices = {index for pair in pairs for index in pair}
    if len(indices) < 2 * len(pairs):
        return False
    if not all(index.start == const(0) and context.facts.at_most(0, index.stop) for index in indices):
        return False
    places: dict[Tensor, set[int | None]] = {}
    for tensor, subscripts in accesses(statements):
        at = _place(subscripts, pairs)
        places.setdefault(tensor, set()).add(at)
        rest = subscripts if at is None else (*subscripts[:at], *subscripts[at + 2 :])
        if not indices.isdisjoint(rest) or (at is not None and not _is_dense(tensor, subscripts, at, context)):
            return False
    # All accesses to a tensor must see it in one shape, and nothing else may look at the indices themselves.
    parts: list[Statement | Expr] = [*statements, *nodes_in(*statements)]
    return all(len(each) == 1 for each in places.values()) and all(_is_blind(part, pairs, indices) for part in parts)


def _place(subscripts: Sequence[Expr], pairs: Sequence[Pair]) -> int | None:
    return next((at for at, pair in enumerate(pairwise(subscripts)) if pair in pairs), None)


def _is_dense(tensor: Tensor, subscripts: Sequence[Expr], at: int, context: Context) -> bool:
    whole = all(isinstance(i := subscripts[dim], Index) and i.stop == tensor.shape[dim] for dim in (at, at + 1))
    return whole and context.layout(tensor).dense >= len(subscripts)


def _is_blind(part: Statement | Expr, pairs: Sequence[Pair], indices: set[Index]) -> bool:
    """Whether it means the same with one index for each pair."""
    match part:
        case Statement():
            faults = part.checked and not indices.isdisjoint(part.subscripts)
            return not faults and part.value not in indices and _binds_whole(part.axes, pairs, in_order=False)
        case Read():
            return part.fill not in indices and (part.guard == FALSE or indices.isdisjoint(part.subscripts))
        case Reduce():
            in_order = not combiner_of(part).commutative
            return indices.isdisjoint(part.values) and _binds_whole(part.axes, pairs, in_order=in_order)
    return indices.isdisjoint(part.children)


def _binds_whole(axes: Sequence[Index], pairs: Sequence[Pair], *, in_order: bool) -> bool:
    touched = (pair for pair in pairs if not set(pair).isdisjoint(axes))
    return all(pair in pairwise(axes) if in_order else set(pair) <= set(axes) for pair in touched)


def merged_index(pair: Pair, name: str, context: Context) -> Index:
    return context.index(name, context.op("mul", pair[0].stop, pair[1].stop))


def merged_axes(axes: Sequence[Index], flat: Mapping[Pair, Index]) -> tuple[Index, ...]:
    new = {inner: index for (_, inner), index in flat.items()}
    return tuple(new.get(axis, axis) for axis in axes if not any(axis == outer for outer, _ in flat))


def on_merged_planes(statements: Sequence[Statement], flat: Mapping[Pair, Index], context: Context) -> list[Statement]:
    """The statements on views of their tensors, with the given index for each pair."""

    def viewed(tensor: Tensor, subscripts: tuple[Expr, ...]) -> tuple[Tensor, tuple[Expr, ...]]:
        if (at := _place(subscripts, list(flat))) is None:
            return tensor, subscripts
        [index] = (index for pair, index in flat.items() if pair == subscripts[at : at + 2])
        shape = (*tensor.shape[:at], index.stop, *tensor.shape[at + 2 :])
        return context.view(tensor, shape), (*subscripts[:at], index, *subscripts[at + 2 :])

    def rule(node: Expr) -> Expr:
        if isinstance(node, Read):
            tensor, subscripts = viewed(node.tensor, node.subscripts)
            return replace(node, tensor=tensor, subscripts=subscripts)
        return replace(node, axes=merged_axes(node.axes, flat)) if isinstance(node, Reduce) else node

    result, rewrite = [], rewriter(rule)
    for store in statements:
        tensor, subscripts = viewed(store.tensor, store.subscripts)
        result.append(
            replace(store, tensor=tensor, subscripts=subscripts, axes=merged_axes(store.axes, flat)).map(rewrite)
        )
    return result
