"""Fixes the order of all that rounds, so that a Program's bits depend on no plan and on no backend.

A `paired` Combiner joins neighbouring points, then neighbouring pairs, and so on, counted from the range's start. The
trees that this gives are then joined one by one. A scan's point follows the largest aligned runs that lie before it,
largest first. Every aligned run has the same total in any tile or chunk, so plans stay free to choose those.
"""

from dataclasses import replace

from dslc.dtypes import I64, INTEGER_OF_SIZE
from dslc.program.accumulation import adds_floats, with_points_reduced
from dslc.program.bounds import is_rectangular, with_fault_guards
from dslc.program.build import bitcast, cast, const, on_host, op, product, unnamed
from dslc.program.combiners import (
    Items,
    combiner_of,
    exponential_sum,
    flagged,
    float_product,
    in_source_order,
    is_box,
    items,
    linear_scan,
    segmented,
    simple,
)
from dslc.program.depth import deep_recursion
from dslc.program.expr import FALSE, TRUE, Combiner, Const, Expr, Index, Op, Reduce, Scan, rewriter
from dslc.program.ir import Order, Program, Statement
from dslc.program.poly import count_of
from dslc.program.prove import Facts
from dslc.program.runaway import without_runaways

ONE_TREE = 1 << 62
# A loop keeps a total for each level of a tree, so a range whose length the host cannot know has low trees.
_RAGGED_TREE = 128


@deep_recursion()
def with_order(program: Program, order: Order) -> Program:
    """The same object if nothing changes, so that its plans and its code serve on."""
    if order != "reproducible":
        return (
            replace(program, order=order) if order != "any" and any(map(_may_collide, program.statements)) else program
        )
    facts, rewrite = Facts(rule.condition for rule in program.requirements), rewriter(ordered)
    statements = with_fault_guards(without_runaways(program), facts)
    return replace(program, order=order, statements=tuple(_summed(store).map(rewrite) for store in statements))


def _may_collide(store: Statement) -> bool:
    """Whether its outcome may depend on which point comes first, as far as a glance tells."""
    if store.accumulate:
        return adds_floats(store) and not set((with_points_reduced(store) or store).axes) <= set(store.subscripts)
    return not set(store.axes) <= set(store.subscripts)


def _summed(store: Statement) -> Statement:
    """Colliding terms that are all zero add 0.0. A lone one must do so too, whether or not a plan sees it as lone."""
    if not adds_floats(store):
        return store
    store = with_points_reduced(store) or store
    return replace(store, value=op("add", store.value, 0))


def ordered(node: Expr) -> Expr:
    """One node in its reproducible form."""
    if isinstance(node, Op):
        return _operation(node)
    if not isinstance(node, Reduce | Scan) or not any(value.dtype.is_float for value in node.values):
        return node
    if node.how in ("argmax", "argmin") or (isinstance(node, Reduce) and in_source_order(node)):
        return node
    if node.how in ("max", "min"):
        dtype = node.dtype.widened
        how = _with_ordered_operations(simple(str(node.how), dtype))
        identity = const(simple(str(node.how), node.dtype).identity[0].value, dtype)
        wide = replace(node, dtype=dtype, how=replace(how, identity=(identity,)), values=(cast(node.values[0], dtype),))
        return cast(wide, node.dtype)
    if isinstance(node.how, Combiner):
        node = replace(node, how=_with_ordered_operations(node.how))
        return node if combiner_of(node).recurrent else _paired(node)
    if node.how == "prod":
        return float_product(node, lambda part: _paired(part, exact_identity=True))
    if node.how == "sum":
        return _sum(node)
    if isinstance(node, Scan):
        return _paired(linear_scan(node))
    if node.how == "mean":
        return op("div", _sum(node), cast(_count(node), node.dtype))
    pairs = replace(node, how=exponential_sum(node.dtype), values=(*node.values, const(1, node.dtype)))
    # The identity lies infinitely far below any point. It changes only a total whose top is NaN.
    top, total = (_paired(part, exact_identity=True) for part in items(pairs))
    return op("add", top, op("log", total))


def _operation(node: Op) -> Expr:
    """Leaves a plan no choice of formula, and a backend no choice between the two zeros."""
    if node.name == "sigmoid":
        return op("div", 1, op("add", op("exp", op("neg", node.args[0])), 1))
    if node.name not in ("max", "min") or not node.dtype.is_float:
        return node
    if any(isinstance(arg, Const) and arg.value != 0 for arg in map(unnamed, node.args)) or on_host(node):
        return node
    bits = (bitcast(arg, INTEGER_OF_SIZE[node.dtype.size]) for arg in node.args)
    either = bitcast(op("and" if node.name == "max" else "or", *bits), node.dtype)
    return op("where", op("eq", *node.args), either, node)


def _with_ordered_operations(combiner: Combiner) -> Combiner:
    return replace(combiner, results=tuple(map(rewriter(ordered), combiner.results)))


def _sum(node: Reduce | Scan) -> Expr:
    """Padding with -0.0 changes no bit. Where a sum starts from nothing, adding 0.0 gives it the usual sign."""
    how = replace(simple("sum", node.dtype), identity=(const(-0.0, node.dtype),))
    total = _paired(replace(node, how=how), exact_identity=True)
    return total if isinstance(node, Scan) and not node.exclusive else op("add", total, 0)


def _count(node: Reduce) -> Expr:
    if is_box(node):
        return product(op("max", count_of(axis), 0) for axis in node.axes)
    return Reduce(I64, "sum", node.axes, (cast(node.filter, I64),))


def _paired(node: Reduce | Scan, *, exact_identity: bool = False) -> Expr:
    """With `exact_identity`, combining with the identity changes no bit."""
    combiner, values = combiner_of(node), node.values
    if isinstance(node, Scan) and node.reset != FALSE:
        combiner, values = segmented(combiner), (*values, node.reset)
    if not exact_identity:
        combiner, values = _skipping_padding(combiner), (*values, TRUE)

    def over(*indices: Index) -> Combiner:
        points = ONE_TREE if all(map(is_rectangular, indices)) else _RAGGED_TREE
        return replace(combiner, commutative=False, paired=points)

    if isinstance(node, Scan):
        scan = replace(node, how=over(*node.free), values=values, reset=FALSE)
        return op("where", node.reset, combiner.identity[node.item], scan) if node.exclusive else scan
    keep = node.filter
    for axis in reversed(node.axes):
        values, keep = tuple(items(Reduce(node.dtype, over(axis), (axis,), values, keep))), TRUE
    return values[node.item]


def _skipping_padding(inner: Combiner) -> Combiner:
    """A last item says whether there is any point."""

    def choose(a: Items, b: Items, item: int, joined: Expr) -> Expr:
        return op("where", b[-1], op("where", a[-1], joined, b[item]), a[item])

    return flagged(inner.name, inner, choose)
