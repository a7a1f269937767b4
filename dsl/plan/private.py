"""Chooses the histograms that each block counts in a table of its own."""

from dslc.dtypes import F32, I32
from dslc.plan.budget import MOST_THREADS
from dslc.plan.context import Context
from dslc.plan.cost import power_above
from dslc.plan.ir import Group
from dslc.program.build import product
from dslc.program.expr import Const, Tensor
from dslc.program.ir import Statement

_MOST_COUNTED = 1024  # bins of the Histogram instruction, whose cost grows with them
_POINTS_A_BIN = 16  # below this, adding up the tables costs more than they save


def private_tables(group: Group, context: Context) -> tuple[Tensor, ...]:
    if len(group.phases) > 1 or group.phases[0].inner or not group.grid:
        return ()
    chosen: dict[Tensor, None] = {}
    room = context.target.card.shared_bytes // 2
    for tensor in dict.fromkeys(store.tensor for store in group.statements):
        stores = [store for store in group.statements if store.tensor == tensor]
        bins = table_size(tensor, context)
        if bins and _suits(stores, bins, context) and bins * 4 <= room:
            context.assume(product(tensor.shape), bins)
            chosen[tensor], room = None, room - bins * 4
    return tuple(chosen)


def resident_blocks(threads: int, context: Context) -> int:
    """How many blocks take all tiles in turn: whole waves of them, however many registers leave room for."""
    return context.target.card.multiprocessors * (2 if threads == MOST_THREADS else 6144 // threads)


def table_size(tensor: Tensor, context: Context) -> int | None:
    bound = context.bound(product(tensor.shape))
    return None if bound is None else max(power_above(bound), 32)


def counts(stores: list[Statement]) -> bool:
    """Whether stores add the same integer at each point, so that a table need only count the points."""
    step = stores[0].value
    return isinstance(step, Const) and not step.dtype.is_float and all(store.value == step for store in stores)


def _suits(stores: list[Statement], bins: int, context: Context) -> bool:
    features, tensor = context.target.features, stores[0].tensor
    if any(store.accumulate != "add" for store in stores) or context.layout(tensor).dense < len(tensor.shape):
        return False
    if context.points(stores[0].axes) < bins * _POINTS_A_BIN:
        return False
    if features.shared_atomics:
        return counts(stores) or tensor.dtype in (I32, F32)
    return features.histogram and counts(stores) and bins <= _MOST_COUNTED
