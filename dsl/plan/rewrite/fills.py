"""Outputs and temporaries start as 0. This writes that fill only where something could see it."""

import itertools
from collections import defaultdict
from dataclasses import replace

from dslc.dtypes import BOOL
from dslc.plan.analysis.footprint import covers, disjoint, is_injective, written_band
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_store
from dslc.program.bounds import inside
from dslc.program.build import const, folded, op, unnamed
from dslc.program.expr import FALSE, TRUE, Expr, Index, Named, Op, Read, Tensor, rewriter, walk
from dslc.program.ir import Statement, reads_in
from dslc.program.simplify import normalizer

_MOST_CONDITIONS = 6  # in a truth table
_MOST_PIECES = 16  # stores to one tensor that are compared in pairs


def merge_branches(statements: list[Statement], context: Context) -> list[Statement]:
    """Joins the stores that the arms of an `if` make to one place, and makes first stores unconditional."""
    seen = {(read.tensor, read.version) for read in reads_in(*statements)}
    merged: dict[int, Statement] = {}
    stores: dict[Tensor, list[int]] = defaultdict(list)
    for position, store in enumerate(statements):
        earlier = stores[store.tensor]
        if earlier and (store.tensor, merged[earlier[-1]].version) not in seen and store.guard != TRUE:
            first = merged[earlier[-1]]
            same_place = (first.axes, first.subscripts) == (store.axes, store.subscripts)
            if same_place and _is_pointwise(first, context) and _is_pointwise(store, context):
                either = op("or", first.guard, store.guard)
                value = op("where", store.guard, store.value, first.value)
                guard = TRUE if _is_tautology(either) else either
                store = replace(store, guard=guard, value=value, text=f"{first.text}\n{store.text}")
                del merged[earlier.pop()]
        merged[position] = store
        earlier.append(position)
    for positions in stores.values():
        for count, position in enumerate(positions[:_MOST_PIECES]):
            merged[position] = _over_zeros(merged[position], [merged[p] for p in positions[:count]], context)
    return list(merged.values())


def _is_pointwise(store: Statement, context: Context) -> bool:
    return not store.accumulate and not store.checked and is_injective(store, context.facts)


def _over_zeros(store: Statement, earlier: list[Statement], context: Context) -> Statement:
    if store.guard == TRUE or store.tensor.role == "inout" or not _is_pointwise(store, context):
        return store
    if store.tensor in context.unfilled:
        return store
    if not all(disjoint(store.subscripts, other.subscripts, context.facts) for other in earlier):
        return store
    return replace(store, guard=TRUE, value=op("where", store.guard, store.value, const(0, store.value.dtype)))


def _is_tautology(condition: Expr) -> bool:
    def is_logic(node: Expr) -> bool:
        return isinstance(node, Named) or (isinstance(node, Op) and node.name in ("and", "or", "not"))

    atoms: list[Expr] = []
    for node in walk(condition, stop=lambda node: not is_logic(node)):
        if not is_logic(node) and node not in (TRUE, FALSE) and op("not", node) not in atoms:
            atoms.append(node)
    if len(atoms) > _MOST_CONDITIONS:
        return False
    for truths in itertools.product((False, True), repeat=len(atoms)):
        known: dict[Expr, Expr] = {}
        for atom, truth in zip(atoms, truths, strict=True):
            known |= {atom: const(truth, BOOL), op("not", atom): const(not truth, BOOL)}
        if unnamed(rewriter(folded, known)(condition)) != TRUE:
            return False
    return True


def add_fills(statements: list[Statement], context: Context) -> list[Statement]:
    """Puts the fills first, where they can share a launch."""
    zeros: dict[Expr, Expr] = {
        read: op("where", inside(read.subscripts, read.tensor.shape, context.facts), const(0, read.dtype), read.fill)
        for read in reads_in(*statements)
        if read.version == 0 and read.tensor.role in ("output", "temporary") and _is_simple(read)
    }
    if zeros:
        rewrite = normalizer(context.facts, zeros)
        statements = [statement.map(rewrite) for statement in statements]
    first_seen: dict[Tensor, int] = {}
    for read in reads_in(*statements):
        first_seen[read.tensor] = min(read.version, first_seen.get(read.tensor, read.version))
    stores: dict[Tensor, list[Statement]] = {tensor: [] for tensor in (*context.program.outputs, *first_seen)}
    for store in statements:
        stores.setdefault(store.tensor, []).append(store)
    fills = []
    for tensor, all_stores in stores.items():
        unseen = [store for store in all_stores if store.version <= first_seen.get(tensor, store.version)]
        if (
            tensor.role in ("output", "temporary")
            and tensor not in context.unfilled
            and not covers(unseen, context.facts)
        ):
            axes, subscripts = _unwritten(tensor, unseen, context)
            span, text = (all_stores or statements or context.program.statements)[0].span, f"{tensor.name} starts as 0"
            fills.append(plain_store(tensor, 0, axes, subscripts, const(0, tensor.dtype), span, text))
    return fills + statements


def _unwritten(tensor: Tensor, stores: list[Statement], context: Context) -> tuple[list[Index], list[Expr]]:
    """Axes and subscripts for all of a tensor, or for the margins that one of these stores leaves."""
    axes = list(context.axes_for(tensor))
    # A padded temporary keeps its whole fill, so that it can be recomputed where it is read.
    pieces = stores[:_MOST_PIECES] if context.target.fuse and tensor.role == "output" else []
    bands = (written_band(store, context.facts) for store in pieces)
    if band := next(filter(None, bands), None):
        dim, start, stop = band
        length, size = context.op("sub", stop, start), context.elements(tensor) * tensor.dtype.size
        margin = context.index(axes[dim].name, context.op("sub", tensor.shape[dim], length))
        saved = size * context.estimate(length) / max(context.length(axes[dim]), 1)
        if context.opts_in(f"fill only the margins of {tensor.name}", Work(size - saved), Work(size)):
            at = context.tightened(op("where", op("lt", margin, start), margin, context.op("add", margin, length)))
            return [*axes[:dim], margin, *axes[dim + 1 :]], [*axes[:dim], at, *axes[dim + 1 :]]
    return axes, list(axes)


def _is_simple(read: Read) -> bool:
    """Whether a read neither faults nor holds other reads."""
    return read.guard == FALSE and not any(isinstance(node, Read) for node in walk(*read.children))


def drop_dead_stores(statements: list[Statement], context: Context) -> list[Statement]:
    """Drops stores that nothing reads before they are overwritten, or before the kernel ends, unless they may fault."""
    seen: set[tuple[Tensor, int]] = set()
    visited: set[Expr] = set()
    needed = set(context.program.interface)  # tensors whose state after the current statement matters
    live = []
    for store in reversed(_without_idle_stores(statements)):
        if store.tensor not in needed and (store.tensor, store.version) not in seen and not store.checked:
            continue
        needed.add(store.tensor)
        live.append(store)
        if not store.checked and covers([store], context.facts):
            needed.discard(store.tensor)
        for node in list(walk(*store.expressions, stop=visited.__contains__)):
            visited.add(node)
            if isinstance(node, Read):
                seen.add((node.tensor, node.version))
    return live[::-1]


def _without_idle_stores(statements: list[Statement]) -> list[Statement]:
    """What reads the result of a store that never runs then reads the latest version before it."""
    running = [store for store in statements if store.guard != FALSE]
    versions: dict[Tensor, set[int]] = {store.tensor: {0} for store in statements if store.guard == FALSE}
    for store in (store for store in running if store.tensor in versions):
        versions[store.tensor].add(store.version)

    def earlier(node: Expr) -> Expr:
        if isinstance(node, Read) and node.tensor in versions:
            return replace(node, version=max(version for version in versions[node.tensor] if version <= node.version))
        return node

    rewrite = rewriter(earlier)
    return [store.map(rewrite) for store in running] if versions else statements
