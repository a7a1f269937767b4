"""A range whose end is one value in memory, such as a count of valid tokens, runs over the dimension that it indexes.

The host can then spread it over blocks. Going a little past that dimension makes an end beyond it fault, as it must.
"""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.split import with_axis_replaced
from dslc.program.bounds import restrict_faults
from dslc.program.build import all_of, on_host, op
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, rewriter, walk
from dslc.program.ir import Statement

_PAST = 32  # keeps the range a multiple of any vector that the dimension is one of


def widen_ranges(statements: list[Statement], context: Context) -> list[Statement]:
    def reduction(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or len(node.axes) > 1:
            return node
        wider = _wider(node.axes[0], node.children, None, context)
        if wider is None:
            return node
        move, real = context.substitution({node.axes[0]: wider}), op("lt", wider, node.axes[0].stop)
        keep, *values = restrict_faults(map(move, (node.filter, *node.values)), real)
        return replace(node, axes=(wider,), values=tuple(values), filter=all_of([real, keep]))

    rewrite, widened = rewriter(reduction), []
    for store in (statement.map(rewrite) for statement in statements):
        for axis in store.axes:
            if wider := _wider(axis, store.expressions, store, context):
                real = op("lt", wider, axis.stop)
                store = with_axis_replaced(store, axis, [wider], context.substitution({axis: wider}), real)
        widened.append(store)
    return widened


def _wider(axis: Index, roots: Sequence[Expr], store: Statement | None, context: Context) -> Index | None:
    if on_host(axis.stop) or axis.stop.free or not on_host(axis.start) or not context.facts.at_most(0, axis.start):
        return None
    nodes = list(walk(*roots))
    if any(isinstance(node, Scan) or (isinstance(node, Index) and axis in node.free - {node}) for node in nodes):
        return None
    checked: list[Read | Statement] = [node for node in nodes if isinstance(node, Read) and node.guard == TRUE]
    checked += [store] if store and store.checked and store.guard == TRUE else []
    sizes = (
        size
        for access in checked
        for at, size in zip(access.subscripts, access.tensor.shape, strict=True)
        if at == axis
    )
    size = next((size for size in sizes if context.facts.at_most(axis.start, size)), None)
    options = {True: Work(), False: Work(context.launch_bytes)}
    if size is None or not context.choose(f"widen {axis.name}", options):
        return None
    return context.index(axis.name, context.op("add", size, _PAST), axis.start)
