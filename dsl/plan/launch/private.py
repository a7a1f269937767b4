"""The histograms that each block can count in a table of its own."""

from dslc.dtypes import F32, I32
from dslc.plan.analysis.accesses import power_above
from dslc.plan.context import Context
from dslc.plan.cost.cards import MOST_THREADS, WARP, Card
from dslc.plan.ir import Group
from dslc.program.build import product
from dslc.program.expr import Const, Tensor
from dslc.program.ir import Statement

_MOST_COUNTED = 1024  # bins of the Histogram instruction, whose code grows with them


def possible_tables(group: Group, context: Context) -> dict[Tensor, int]:
    """The tensors, each with its bins."""
    if len(group.phases) > 1 or group.phases[0].inner or not group.grid or group.link or not context.target.fuse:
        return {}
    tables: dict[Tensor, int] = {}
    room = _most_bins(context)
    for tensor in dict.fromkeys(store.tensor for store in group.statements if store.accumulate):
        stores = [store for store in group.statements if store.tensor == tensor]
        if fits_table(stores, context) and (bins := table_size(tensor, context)) and bins <= room:
            tables[tensor], room = bins, room - bins
    return tables


def _most_bins(context: Context) -> int:
    return context.target.card.shared_bytes // 2 // I32.size  # the other half is for reductions


def resident_blocks(threads: int, card: Card) -> int:
    """How many blocks take all tiles in turn: whole waves of them, however many registers leave room for."""
    return card.multiprocessors * (2 if threads == MOST_THREADS else 6144 // threads)


def table_size(tensor: Tensor, context: Context) -> int | None:
    bound = context.bound(product(tensor.shape))
    return None if bound is None else max(power_above(bound), WARP)


def counts(stores: list[Statement]) -> bool:
    """Whether stores add the same constant at each point, so that a table need only count the points."""
    step = stores[0].value
    return isinstance(step, Const) and all(store.value == step for store in stores)


def fits_table(stores: list[Statement], context: Context) -> bool:
    """Whether a block could make these stores, which are all to one tensor, to a table."""
    features, tensor = context.target.features, stores[0].tensor
    bins = table_size(tensor, context)
    if bins is None or bins > _most_bins(context):
        return False
    if any(store.accumulate != "add" for store in stores) or context.layout(tensor).dense < len(tensor.shape):
        return False
    if features.shared_atomics:
        return counts(stores) or tensor.dtype in (I32, F32)
    return features.histogram and counts(stores) and bins <= _MOST_COUNTED
