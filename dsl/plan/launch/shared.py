"""Temporaries that never leave a block. Each block keeps its own part of one in shared memory."""

import math
from collections.abc import Mapping

from dslc.dtypes import F32, I32
from dslc.plan.analysis.accesses import accesses, multiple_above, power_above
from dslc.plan.context import Context
from dslc.plan.ir import Group, Part
from dslc.program.build import const
from dslc.program.expr import Exchange, Expr, Index, Reduce, Scan, Tensor
from dslc.program.ir import nodes_in, reads_in

SHARED_ACCESS_BYTES = 16  # the widest load or store there


def block_parts(group: Group, context: Context) -> dict[Tensor, Part]:
    """What a block touches of each temporary that could stay with it."""
    if not (group.inner_temporaries and context.target.features.shared_atomics) or group.link:
        return {}
    places, reads, parts = list(accesses(group.statements)), reads_in(*group.statements), {}
    for tensor in dict.fromkeys(each.tensor for each in reads if each.tensor in group.inner_temporaries):
        how = {store.accumulate for store in group.statements if store.tensor == tensor}
        if how <= ({None, "add"} if tensor.dtype in (I32, F32) else {None}) and context.storage(tensor) == tensor:
            own = [subscripts for other, subscripts in places if other == tensor]
            dims = zip(tensor.shape, zip(*own, strict=True), strict=True)
            part = [_share_of(size, set(subscripts), group, context) for size, subscripts in dims]
            if None not in part:
                parts[tensor] = _aligned(tuple(each for each in part if each is not None), tensor)
    return parts


def _share_of(size: Expr, subscripts: set[Expr], group: Group, context: Context) -> Index | int | None:
    first, *others = subscripts
    if not others and isinstance(first, Index) and first in group.grid and first.start == const(0):
        return first
    return context.bound(size)


def _aligned(part: Part, tensor: Tensor) -> Part:
    """Rows start wherever a vector of the tensor itself could."""
    if not part or isinstance(last := part[-1], Index):
        return part
    unit = min(SHARED_ACCESS_BYTES // tensor.dtype.size, power_above(last))
    return *part[:-1], multiple_above(last, unit)


def shape_of(part: Part, sizes: Mapping[Index, int]) -> list[int]:
    """`sizes` are those of the tiles."""
    return [sizes[each] if isinstance(each, Index) else each for each in part]


def room_for_temporaries(group: Group, context: Context) -> int:
    """Bytes. Threads that meet need the other half."""
    meets = any(isinstance(node, Reduce | Scan | Exchange) for node in nodes_in(*group.statements))
    return context.target.card.shared_bytes // (1 + meets)


def fitting_parts(parts: Mapping[Tensor, Part], sizes: Mapping[Index, int], room: int) -> dict[Tensor, int]:
    """The bytes of those that fit with these tiles."""
    taken: dict[Tensor, int] = {}
    for tensor, part in parts.items():
        size = multiple_above(math.prod(shape_of(part, sizes)) * tensor.dtype.size, SHARED_ACCESS_BYTES)
        if size <= room - sum(taken.values()):
            taken[tensor] = size
    return taken


def small_parts(group: Group, context: Context) -> dict[Tensor, int]:
    """As `fitting_parts`, for the smallest tiles."""
    parts = block_parts(group, context)
    return fitting_parts(parts, dict.fromkeys(group.grid, 1), room_for_temporaries(group, context)) if parts else {}
