"""Transposed reads that can be no vectors. A block loads such a tile along memory, and turns it in shared memory."""

import math
from collections import Counter
from collections.abc import Mapping

from dslc.dtypes import I32
from dslc.plan.cost.cards import SECTOR, WARP
from dslc.plan.ir import Tile, Turn
from dslc.plan.launch.survey import Survey
from dslc.program.expr import Exchange, Index, Read, Tensor, free_in, walk
from dslc.program.ir import nodes_in, reads_in


def transposed_reads(survey: Survey) -> dict[Read, Index]:
    """Each with the index along which it runs. A backend with its own layout turns tiles itself."""
    group, target = survey.group, survey.context.target
    if target.features.own_layout or not target.fuse or group.link or len(group.phases) > 1:
        return {}
    is_plain = set(survey.indices) == set(group.grid) and not any(store.accumulate for store in group.statements)
    if not is_plain or sum(map(survey.is_fast, survey.indices)) < 2:
        return {}
    if any(isinstance(node, Exchange) for node in nodes_in(*group.statements)):
        return {}
    reads, found = reads_in(*group.statements), {}
    tensors = [*(read.tensor for read in reads), *(store.tensor for store in group.statements)]
    accesses = Counter(map(survey.context.storage, tensors))
    for read in reads:
        along, run = survey.vector_of(read)
        is_direct = not any(isinstance(node, Read) for node in walk(*read.subscripts, read.guard))
        if along and run == 1 and is_direct and accesses[survey.context.storage(read.tensor)] == 1:
            found[read] = along
    return found


def turns(reads: Mapping[Read, Index], tiles: Mapping[Index, Tile], room: int) -> dict[Tensor, Turn]:
    """Of those whose neighbours no warp holds with these tiles, as many as fit in `room` bytes."""
    tiled, found = {index: tile for index, tile in tiles.items() if tile.size > 1}, {}
    for read, along in reads.items():
        own, size = tiles[along], read.tensor.dtype.size
        if (
            own.size * size < SECTOR
            or (own.threads > 1 and own.stride < WARP)
            or tiled.keys() - free_in(read.subscripts)
        ):
            continue
        # With an odd number of words in a row, a column lies in all banks.
        pitch = own.size + max(I32.size // size, 1)
        turn = Turn(along, pitch, pitch * math.prod(tile.size for tile in tiled.values()) // own.size)
        if len(tiled) > 1 and turn.elements * size <= room:
            found[read.tensor], room = turn, room - turn.elements * size
    return found
