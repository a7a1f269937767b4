"""A temporary that is written piece by piece, as a padded or a concatenated one is, gets one formula for all elements.

It can then be computed where it is read, like any other.
"""

from collections import defaultdict
from collections.abc import Sequence

from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_store
from dslc.plan.estimates import data_in
from dslc.plan.rewrite.gathers import Inverse, solve_affine
from dslc.program.bounds import is_rectangular, restrict_faults
from dslc.program.build import all_of, const, on_host, op
from dslc.program.expr import Exchange, Expr, Index, Reduce, Scan, Tensor
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import may_wrap

_MOST_PIECES = 16


def join_pieces(statements: list[Statement], context: Context) -> list[Statement]:
    first_seen: dict[Tensor, int] = {}
    for read in reads_in(*statements):
        first_seen[read.tensor] = min(read.version, first_seen.get(read.tensor, read.version))
    pieces: dict[Tensor, list[Statement]] = defaultdict(list)
    for store in statements:
        if store.tensor in context.program.temporaries and store.version <= first_seen.get(store.tensor, -1):
            pieces[store.tensor].append(store)
    replaced: dict[Statement, Statement | None] = {}
    for tensor, stores in pieces.items():
        if 1 < len(stores) <= _MOST_PIECES and (whole := _joined(stores, context)):
            stored = Work(2 * context.elements(tensor) * tensor.dtype.size)
            if context.opts_in(f"join the pieces of {tensor.name}", Work(), stored):
                replaced |= dict.fromkeys(stores) | {stores[-1]: whole}
    return [new for store in statements if (new := replaced.get(store, store))]


def _joined(stores: Sequence[Statement], context: Context) -> Statement | None:
    last = stores[-1]
    places = context.axes_for(last.tensor)
    value: Expr = const(0, last.tensor.dtype)
    for store in stores:
        if not (inverse := _inverse(store, places, context)):
            return None
        move = context.substitution(inverse.point)
        reached = all_of(test for test in inverse.tests if not context.facts.holds(test))
        guard, own = restrict_faults(map(move, (store.guard, store.value)), reached)
        value = op("where", all_of([reached, guard]), own, value)
    text = "\n".join(dict.fromkeys(store.text for store in stores if store.version > 0))
    return plain_store(last.tensor, last.version, places, places, value, last.span, text)


def _inverse(store: Statement, places: Sequence[Index], context: Context) -> Inverse | None:
    """The point that stores to an element, if there is at most one and arithmetic finds it."""
    if store.accumulate or store.checked or any(isinstance(node, Reduce | Scan | Exchange) for node in nodes_in(store)):
        return None
    if not all(is_rectangular(axis) and not may_wrap(axis) for axis in store.axes):
        return None
    inverse = Inverse()
    for at, place in zip(store.subscripts, places, strict=True):
        if on_host(at):
            inverse.tests.append(op("eq", place, at))
            continue
        is_own = len(at.free) == 1 and at.free.isdisjoint(inverse.point) and not data_in(at)
        if not (is_own and solve_affine(at, list(at.free), place, inverse, context)):
            return None
    for axis, at in inverse.point.items():
        inverse.tests += [op("ge", at, axis.start), op("lt", at, axis.stop)]
    return inverse if inverse.point.keys() == set(store.axes) else None
