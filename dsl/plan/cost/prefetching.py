"""Which data a launch asks the second-level cache for in advance, where its own loads would keep memory idle."""

import math

from dslc.dtypes import I64
from dslc.plan.cost.cards import LINE, SECTOR, Card
from dslc.plan.cost.counts import Counting
from dslc.plan.cost.profile import Profile, Stream
from dslc.plan.cost.timing import limits, occupancy
from dslc.plan.ir import Prefetches, Sweep
from dslc.plan.launch.layout import Layout
from dslc.program.expr import Read, Tensor, free_in, walk
from dslc.program.ir import reads_in
from dslc.program.poly import poly

_LATENCY = 0.6  # microseconds that memory takes to answer
_EXPOSED = 1 / 3  # the latency limit, as a share of memory's, from which the waits show
_SURVIVING = 1 / 6  # of the cache; a line that waits behind more loads than that is often gone before its use
_MOST_STRAYING = 3  # times the distance ahead, by which a block's data may lie off its share of a tensor
_MOST_OF = 0.75  # of a tensor, that a launch must read
_NOTABLE = 1 / 8  # of a launch's reads
_MOST_LINES = 8  # of a thread
_WIDE = 4  # neighbouring loads


def prefetches(profile: Profile, layout: Layout, wanted: bool | None) -> Prefetches:
    """For a launch that is no link and has no tables. With `wanted`, they are made whether or not they pay."""
    target = profile.context.target
    if wanted is False or not target.fuse:
        return Prefetches()
    card, counting = target.card, Counting(profile, layout, {})
    counts = counting.counts
    is_cold = counts.read > card.cache_bytes
    times = limits(counts, card, target.constants)
    running = occupancy(counts, card, target.constants) * card.multiprocessors
    asked = running * counts.read / counts.blocks / max(counts.passes, 1)  # at once, by all blocks that run
    if layout.looped:
        is_starved = is_cold and asked < 2 * _in_flight(card) and times["memory"] == max(times.values())
        pays = is_starved and _has_only_wide_windows(profile, layout)
        return Prefetches(in_loops=layout.loads_ahead and not target.features.own_layout and bool(wanted or pays))
    waits_show = times["latency"] > _EXPOSED * times["memory"] and times["instructions"] < times["memory"]
    pays = is_cold and waits_show and asked < _SURVIVING * card.cache_bytes
    return Prefetches(_sweeps(profile, layout, counting)) if wanted or pays else Prefetches()


def _in_flight(card: Card) -> float:
    """The bytes that must be on their way to keep memory busy."""
    return card.bandwidth * _LATENCY


def _has_only_wide_windows(profile: Profile, layout: Layout) -> bool:
    """Registers then hold each byte many times over, and so cannot hold enough different ones."""
    loops = profile.loops(layout.looped)[1:]
    loads = (stream for loop in loops for stream in loop.streams.values() if stream.kind == "load")
    return all(
        any(stride.index_number < 0 and stride.most >= _WIDE and stride.bytes <= SECTOR for stride in stream.strides)
        for stream in loads
    )


def _sweeps(profile: Profile, layout: Layout, counting: Counting) -> dict[Tensor, Sweep]:
    """The large tensors that the blocks go through from end to end."""
    context, counts = profile.context, counting.counts
    [body] = profile.loops(layout.looped)
    loads = [stream for stream in body.streams.values() if stream.kind == "load"]
    distance, sweeps = _in_flight(context.target.card), {}
    for tensor in dict.fromkeys(stream.tensor for stream in loads):
        size = profile.bytes_of(tensor)
        is_dense = context.layout(tensor).dense == len(tensor.shape) and tensor not in profile.survey.parts
        if not (is_dense and tensor.shape) or counting.traffic[tensor, False].whole < max(
            _MOST_OF * size, _NOTABLE * counts.read
        ):
            continue
        own = (stream for stream in loads if stream.tensor == tensor)
        largest = max(own, key=lambda stream: math.prod(profile.lengths[number] for number in stream.free))
        lines = math.ceil(size / LINE / counts.blocks / counts.threads)
        if _straying(largest, profile, layout) <= _MOST_STRAYING * distance and lines <= _MOST_LINES:
            ahead = min(distance * size / counts.read, size / 2)
            sweeps[tensor] = Sweep(int(ahead / LINE) * LINE // tensor.dtype.size, lines)
    return sweeps


def _straying(stream: Stream, profile: Profile, layout: Layout) -> float:
    """By how many bytes a block's loads can miss the part that it would have if blocks took equal parts in order."""
    tensor = stream.tensor
    reads = (read for read in reads_in(*profile.survey.group.statements) if read.tensor == tensor)
    if any(stride.spread for stride in stream.strides) or any(map(_may_run_backward, reads)):
        return math.inf
    steps = dict.fromkeys(range(len(layout.tiles)), 0.0)
    for stride in (stride for stride in stream.strides if stride.index_number >= 0):
        steps[stride.index_number] += stride.bytes * stride.rate
    part = float(profile.bytes_of(tensor))
    straying = abs(stream.paths[0][0].offset) * part / profile.estimate(tensor.shape[0])
    for number in profile.grid:
        tiles = -(-profile.lengths[number] // layout.tiles[number].size)
        part /= tiles
        straying += abs(steps[number] * layout.tiles[number].size - part) * (tiles - 1)
    within = (min(tile.size, length) - 1 for tile, length in zip(layout.tiles, profile.lengths, strict=True))
    return straying + sum(step * count for step, count in zip(steps.values(), within, strict=True))


def _may_run_backward(read: Read) -> bool:
    """Strides have no sign."""
    sums = (poly(node) for node in walk(*read.subscripts) if node.dtype == I64)
    return any(factor < 0 and free_in(monomial) for each in sums for monomial, factor in each.terms)
