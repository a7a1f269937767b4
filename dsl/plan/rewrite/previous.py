"""A read of a scan's previous state, as in `h[t - 1]`, comes from the scan itself and not through memory.

The scan's tuple gets a first half that leaves out the last point. That half is the previous state.
"""

from dataclasses import replace

from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read
from dslc.plan.rewrite.fills import drop_dead_stores
from dslc.plan.rewrite.steps import is_replay
from dslc.program.bounds import inside, is_rectangular
from dslc.program.build import op
from dslc.program.combiners import combiner_of, exclusive, first_item, items
from dslc.program.expr import FALSE, TRUE, Expr, Index, Read, Scan, rewriter
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.poly import poly


def keep_previous_states(statements: list[Statement], context: Context) -> list[Statement]:
    original = statements
    for tensor in [store.tensor for store in statements if _is_plain_scan(store)]:
        stores = [store for store in statements if store.tensor == tensor]
        if len(stores) == 1:
            statements = _with_previous(stores[0], statements, context)
    return statements if statements is original else drop_dead_stores(statements, context)


def _is_plain_scan(store: Statement) -> bool:
    node = store.value
    if not (isinstance(node, Scan) and store.tensor.role == "temporary" and store.subscripts == store.axes):
        return False
    is_free = not (combiner_of(node).fixes_grouping or node.seed or node.exclusive)
    return is_free and store.guard == TRUE and all(map(is_rectangular, store.axes)) and node.along in store.axes


def _with_previous(store: Statement, statements: list[Statement], context: Context) -> list[Statement]:
    scan = store.value
    assert isinstance(scan, Scan)
    dim = store.axes.index(scan.along)
    # Only a statement that takes each state once can be made as the scan passes.
    readers = (each for each in statements if not any(map(is_replay, nodes_in(each))))
    reads = [read for each in readers for read in reads_in(each) if set(each.axes) <= read.free]
    reads = [read for read in reads if read.tensor == store.tensor and read.guard == FALSE]
    points = {read: point for read in reads if (point := _point_after(read.subscripts[dim], scan, context))}
    size = context.elements(store.tensor) * store.tensor.dtype.size
    site = f"keep the previous state of {store.tensor.name}"
    if not points or not context.opts_in(site, Work(context.launch_bytes), Work(2 * size)):
        return statements
    combiner = combiner_of(scan)
    both = items(replace(scan, how=exclusive(combiner), values=(*combiner.identity, *scan.values)))
    earlier, _ = context.stored(f"{store.tensor.name}_previous", both[scan.item], store.axes, store)

    def from_the_scan(node: Expr) -> Expr:
        if not (isinstance(node, Read) and node in points):
            return node
        at = (*node.subscripts[:dim], points[node], *node.subscripts[dim + 1 :])
        there = inside(node.subscripts, node.tensor.shape, context.facts)
        return op("where", there, plain_read(earlier.tensor, 1, at), node.fill)

    result, rewrite = [], rewriter(from_the_scan)
    for each in statements:
        if isinstance(each.value, Scan) and first_item(each.value) == first_item(scan):
            result.append(replace(each, value=both[len(scan.values) + each.value.item]))
        else:
            result.append(each.map(rewrite))
        result += [earlier] * (each is store)
    return result


def _point_after(subscript: Expr, scan: Scan, context: Context) -> Index | None:
    """The index that a subscript is one step behind, if that index stays within the scan's range."""
    point = (poly(subscript) + (-1 if scan.reverse else 1)).expr()
    return point if isinstance(point, Index) and context.facts.within(point, scan.along.stop) else None
