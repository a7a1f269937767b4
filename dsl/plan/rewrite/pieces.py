"""A temporary that is written piece by piece gets one formula for all of its elements.

A padded, concatenated or patched one can then be computed where it is read, like any other.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.estimates import data_in
from dslc.plan.rewrite.gathers import Inverse, check_of, solve_affine
from dslc.program.bounds import is_rectangular, may_fault, restrict_faults
from dslc.program.build import all_of, const, op
from dslc.program.expr import FALSE, Exchange, Expr, Index, Read, Reduce, Scan, Tensor, rewriter, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import may_wrap

_MOST_PIECES = 16


def join_pieces(statements: list[Statement], context: Context) -> list[Statement]:
    first_seen: dict[Tensor, int] = {}
    for store in statements:
        for read in (read for read in reads_in(store) if not _is_update(read, store)):
            first_seen[read.tensor] = min(read.version, first_seen.get(read.tensor, read.version))
    pieces: dict[Tensor, list[Statement]] = defaultdict(list)
    for store in statements:
        if store.tensor in context.program.temporaries and store.version <= first_seen.get(store.tensor, -1):
            pieces[store.tensor].append(store)
    replaced: dict[Statement, list[Statement]] = {}
    joined: set[tuple[Tensor, int]] = set()
    for tensor, stores in pieces.items():
        if 1 < len(stores) <= _MOST_PIECES and (whole := _as_one_store(stores, context)):
            stored = Work(2 * context.elements(tensor) * tensor.dtype.size)
            if context.opts_in(f"join the pieces of {tensor.name}", Work(), stored):
                replaced |= {store: [check_of(store, context)] * store.checked for store in stores}
                replaced[stores[-1]].append(whole)
                joined.add((tensor, whole.version))
    kept = (new for store in statements for new in replaced.get(store, [store]))
    return [new for store in kept for new in _with_checks_apart(store, joined, context)]


def _is_update(node: Expr, store: Statement) -> bool:
    """Whether it reads what the stored element held. If that is out of range, the store reports it too."""
    if not isinstance(node, Read) or (node.guard != FALSE and not store.checked):
        return False
    return (node.tensor, node.version + 1, node.subscripts) == (store.tensor, store.version, store.subscripts)


def _is_one_formula(store: Statement) -> bool:
    are_plain = all(is_rectangular(axis) and not may_wrap(axis) for axis in store.axes)
    return are_plain and not any(isinstance(node, Reduce | Scan | Exchange) for node in nodes_in(store))


def _as_one_store(stores: Sequence[Statement], context: Context) -> Statement | None:
    last = stores[-1]
    places = context.axes_for(last.tensor)
    value: Expr = const(0, last.tensor.dtype)
    for store in stores:
        if (later := _after(store, value, places, context)) is None:
            return None
        value = later
    text = "\n".join(dict.fromkeys(store.text for store in stores if store.version > 0))
    return plain_store(last.tensor, last.version, places, places, value, last.span, text)


def _after(store: Statement, before: Expr, places: Sequence[Index], context: Context) -> Expr | None:
    """Each element after a store, if the subscripts that are affine in one axis each tell the point that may hit it."""
    if store.accumulate or not _is_one_formula(store) or may_fault(*store.subscripts):
        return None
    # An element may never come to a point whose place is out of range, and so would miss what its guard does.
    if store.checked and (may_fault(store.guard) or any(_is_update(node, store) for node in walk(store.guard))):
        return None
    inverse, hits = Inverse(), []
    for at, place in zip(store.subscripts, places, strict=True):
        is_own = len(at.free) == 1 and at.free.isdisjoint(inverse.point) and not data_in(at)
        if not (is_own and solve_affine(at, list(at.free), place, inverse, context)):
            hits.append(op("eq", place, at))
    if inverse.point.keys() != set(store.axes):
        return None
    for axis, at in inverse.point.items():
        inverse.tests += [op("ge", at, axis.start), op("lt", at, axis.stop)]
    move, real = context.substitution(inverse.point), all_of(t for t in inverse.tests if not context.facts.holds(t))
    marker = plain_read(store.tensor, -1, ())  # stands in for `before` while the rest is moved
    updates: dict[Expr, Expr] = {node: marker for node in nodes_in(store) if _is_update(node, store)}
    parts = [move(rewriter(lambda node: node, updates)(part)) for part in (store.guard, store.value)]
    guard, value = map(rewriter(lambda node: node, {marker: before}), restrict_faults(parts, real))
    return op("where", all_of([real, *map(move, hits), guard]), value, before)


def _with_checks_apart(store: Statement, joined: set[tuple[Tensor, int]], context: Context) -> Iterator[Statement]:
    """A read that may fault cannot be replaced by a formula, so a statement of its own reports the fault."""
    reads = [read for read in reads_in(store) if (read.tensor, read.version) in joined and read.guard != FALSE]
    if not reads or not _is_one_formula(store):
        yield store
        return
    for read in reads:
        there = replace(store, tensor=read.tensor, subscripts=read.subscripts, guard=read.guard)
        yield check_of(replace(there, span=read.span or store.span, reported=read.reported), context)
    yield store.map(
        rewriter(
            lambda node: replace(node, guard=FALSE, span=None) if isinstance(node, Read) and node in reads else node
        )
    )
