"""Updates a row from other elements of its own, as in `state[b, k] = state[b, k + 1]`, without a copy in memory.

A block loads the whole row, and stores it after a barrier.
"""

from dslc.plan.analysis.footprint import owned_axes
from dslc.plan.analysis.held import rows_fit
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.ir import name_of
from dslc.program.ir import Statement, reads_in


def hold_rows(statements: list[Statement], context: Context) -> list[Statement]:
    """It only chooses. Grouping then keeps each such row within one tile."""
    for store in statements:
        reads = [read for read in reads_in(store) if read.tensor == store.tensor]
        grid = set(owned_axes(store.axes, store, [read.subscripts for read in reads], context))
        in_loops = [read.subscripts for read in reads if not read.free <= grid]
        races = owned_axes(store.axes, store, in_loops, context) != store.axes
        if races and rows_fit([store], grid, {store.tensor}, context):
            size = context.points(store.axes) * store.tensor.dtype.size
            site, copied = f"hold the rows of {name_of(store)}", Work(2 * size + context.launch_bytes)
            if context.opts_in(site, Work(), copied):
                context.holding |= {name_of(store)}
    return statements
