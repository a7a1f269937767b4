"""Updates a row from other elements of its own, as in `state[b, k] = state[b, k + 1]`, without a copy in memory.

A block loads the whole row, and stores it after a barrier.
"""

from dslc.plan.analysis.footprint import determined, disjoint
from dslc.plan.analysis.held import rows_fit
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.program.ir import Statement, reads_in


def hold_rows(statements: list[Statement], context: Context) -> list[Statement]:
    """It only chooses. Grouping then keeps each such row within one tile."""
    for store in statements:
        reads = [read for read in reads_in(store) if read.tensor == store.tensor]
        known = {
            read: determined(store.subscripts, read.subscripts, store.axes, context.facts)
            for read in reads
            if not disjoint(store.subscripts, read.subscripts, context.facts)
        }
        grid = set(store.axes).intersection(*known.values())
        races = any(axes != set(store.axes) and not read.free <= grid for read, axes in known.items())
        if races and rows_fit([store], grid, {store.tensor}, context):
            size = context.points(store.axes) * store.tensor.dtype.size
            site, copied = f"hold the rows of {name_of(store)}", Work(2 * size + context.launch_bytes)
            if context.opts_in(site, Work(), copied):
                context.holding |= {name_of(store)}
    return statements
