"""Gives a value that several statements compute one temporary, whether or not the program named it."""

from collections import Counter, defaultdict
from dataclasses import replace

from dslc.plan.analysis.accesses import arithmetic
from dslc.plan.analysis.numbering import Numbering
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import card_for
from dslc.plan.rewrite.extract import extract
from dslc.program.bounds import is_rectangular
from dslc.program.expr import FALSE, TRUE, Expr, Index, Op, Read, Tensor, rewriter, walk
from dslc.program.ir import Statement, nodes_in, reads_in


def share_common_values(statements: list[Statement], context: Context) -> list[Statement]:
    """Whether a pointwise one then stays a temporary is a choice that `inline_temporaries` offers."""
    statements = _merge_equal_temporaries(statements, context)
    numbering = Numbering()
    common = _common_values(statements, numbering, context)
    if not common:
        return statements
    statements = extract(statements, lambda node: isinstance(node, Op) and numbering(node).number in common, context)
    return _merge_equal_temporaries(statements, context)


def share_partial_results(statements: list[Statement], context: Context) -> list[Statement]:
    """A reduction and a scan over the same values have the same totals for their chunks."""
    if len(context.partial) < 2 or len(merged := _merge_equal_temporaries(statements, context)) == len(statements):
        return statements
    return merged if context.opts_in("share the totals of chunks", Work(), Work(1)) else statements


def _common_values(statements: list[Statement], numbering: Numbering, context: Context) -> set[int]:
    """The numbers of the largest pointwise values that are computed in several places and might be worth storing."""
    places: dict[int, set[tuple[int, tuple[Index, ...]]]] = defaultdict(set)
    for position, store in enumerate(statements):
        for node in nodes_in(store):
            if isinstance(node, Op) and node.dtype.is_float and node.free:
                number, indices = numbering(node)
                places[number].add((position, indices))

    def uses(node: Expr) -> int:
        return len(places.get(numbering(node).number, ()))

    largest = {numbering(store.value).number: store.value for store in statements}
    for parent in nodes_in(*statements):
        largest |= {numbering(child).number: child for child in parent.children if uses(child) > uses(parent)}
    return {number for number, node in largest.items() if uses(node) > 1 and _may_pay(node, uses(node), context)}


def _may_pay(node: Expr, uses: int, context: Context) -> bool:
    """Whether storing a value would save anything if no two uses shared a launch. It is never the largest tensor."""
    points = context.points(node.free)
    if not all(map(is_rectangular, node.free)) or points > max(map(context.elements, context.program.interface)):
        return False
    loaded = sum(context.points(read.free) * read.dtype.size for read in walk(node) if isinstance(read, Read))
    # No card has fewer instructions for a byte. With one card for all, a schedule names the same statements on any.
    again = Work(loaded, points * arithmetic(node)).in_bytes(card_for("sm_100"))
    return again * (uses - 1) > points * node.dtype.size * (uses + 1)


def _merge_equal_temporaries(statements: list[Statement], context: Context) -> list[Statement]:
    """Of temporaries that hold the same values, be it with their dimensions in another order, the first stays."""
    store_counts = Counter(store.tensor for store in statements)
    checked = {read.tensor for read in reads_in(*statements) if read.guard != FALSE}
    numbering = Numbering()
    firsts: dict[int, tuple[Statement, tuple[Index, ...]]] = {}
    merged: dict[Tensor, tuple[Statement, list[int]]] = {}  # with the dimension that stands for each of the first's

    def redirect(node: Expr) -> Expr:
        if not (isinstance(node, Read) and node.tensor in merged):
            return node
        first, dims = merged[node.tensor]
        subscripts = tuple(node.subscripts[dim] for dim in dims)
        return replace(node, tensor=first.tensor, version=first.version, subscripts=subscripts)

    rewrite, kept = rewriter(redirect), []
    for store in statements:
        store = store.map(rewrite) if merged else store
        if store_counts[store.tensor] == 1 and store.tensor not in checked and _is_definition(store, context):
            number, indices = numbering(store.value)
            first, first_indices = firsts.setdefault(number, (store, indices))
            dims = [store.axes.index(indices[first_indices.index(axis)]) for axis in first.axes]
            if first is not store and first.tensor.shape == tuple(store.tensor.shape[dim] for dim in dims):
                merged[store.tensor] = first, dims
                continue
        kept.append(store)
    return kept


def _is_definition(store: Statement, context: Context) -> bool:
    """Whether a store gives a temporary an element for each point at which its value can differ."""
    plain = store.tensor.role == "temporary" and store.guard == TRUE and not store.accumulate and not store.checked
    return (
        plain
        and store.value.free == set(store.axes)
        and store.subscripts == tuple(context.op("sub", axis, axis.start) for axis in store.axes)
    )
