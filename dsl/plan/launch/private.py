"""The histograms that each block can count in a table of its own."""

from collections.abc import Container, Mapping

from dslc.dtypes import F32, I32
from dslc.plan.analysis.accesses import power_above
from dslc.plan.context import Context
from dslc.plan.cost.cards import MOST_THREADS, WARP
from dslc.plan.ir import Bins, Group
from dslc.plan.target import Target
from dslc.program.build import product
from dslc.program.expr import Const, Expr, Index, Op, Tensor, Var, walk
from dslc.program.ir import Statement

_MOST_COUNTED = 1024  # bins of the Histogram instruction, whose code grows with them
_WHOLE_WAVES = 6144  # threads, whether a multiprocessor holds 1024, 1536 or 2048
_MOST_COUNTING, _MOST_WORKING = 4, 24  # blocks on a multiprocessor


def possible_tables(group: Group, context: Context) -> dict[Tensor, Bins]:
    if len(group.phases) > 1 or group.phases[0].inner or not group.grid or group.link or not context.target.fuse:
        return {}
    tables: dict[Tensor, Bins] = {}
    room = _most_bins(context)
    for tensor in dict.fromkeys(store.tensor for store in group.statements if store.accumulate):
        bins = bins_for([store for store in group.statements if store.tensor == tensor], context)
        if bins and bins.count <= room:
            tables[tensor], room = bins, room - bins.count
    return tables


def _most_bins(context: Context) -> int:
    return context.target.card.shared_bytes // 2 // I32.size  # the other half is for reductions


def is_persistent(tables: Mapping[Tensor, Bins]) -> bool:
    """Whether a block takes many tiles, which it can while its tables hold whole tensors."""
    return bool(tables) and not any(bins.row for bins in tables.values())


def persistent_blocks(group: Group, tables: Container[Tensor], threads: int, target: Target) -> int:
    """How many blocks take all tiles in turn: whole waves of them, however many registers leave room for.

    Each adds its tables to the same few addresses in the end. A launch that does nothing but fill tables with atomics
    waits for memory alone, and so takes no more blocks than keep that busy.
    """
    only_counts = target.features.shared_atomics and all(store.tensor in tables for store in group.statements)
    busy, most = (MOST_THREADS, _MOST_COUNTING) if only_counts else (_WHOLE_WAVES, _MOST_WORKING)
    each = min(busy // threads, most)
    return target.card.multiprocessors * (2 if threads == MOST_THREADS else each)


def counts(stores: list[Statement]) -> bool:
    """Whether stores add the same constant at each point, so that a table need only count the points."""
    step = stores[0].value
    return isinstance(step, Const) and all(store.value == step for store in stores)


def bins_for(stores: list[Statement], context: Context) -> Bins | None:
    """The largest table in which a block could make these stores, which are all to one tensor."""
    features, tensor, most = context.target.features, stores[0].tensor, _most_bins(context)
    if any(store.accumulate != "add" for store in stores) or context.layout(tensor).dense < len(tensor.shape):
        return None
    if not (counts(stores) or (features.shared_atomics and tensor.dtype in (I32, F32))):
        return None
    if not features.shared_atomics:
        most = _MOST_COUNTED if features.histogram else 0
    row: tuple[Expr, ...] = ()
    while True:
        cells = product(tensor.shape[len(row) :])
        if (bound := context.bound(cells)) and (count := max(power_above(bound), WARP)) <= most:
            return Bins(count, cells, row)
        if len(row) + 1 >= len(tensor.shape):
            return None
        first, *others = {store.subscripts[len(row)] for store in stores}
        if others or not all(isinstance(node, Const | Index | Op | Var) for node in walk(first)):
            return None
        row += (first,)
