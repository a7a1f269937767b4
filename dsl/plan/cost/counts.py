"""Counts what a launch does with given tiles: its instructions, its registers, and its bytes at each level."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from dslc.plan.cost.cards import LINE, PAGE, SECTOR, VIRTUAL_PAGE, WARP
from dslc.plan.cost.compiling import compile_seconds
from dslc.plan.cost.profile import Collective, Loop, Numbers, Profile, Stream, Swap
from dslc.plan.cost.strides import pages_touched, pieces_touched
from dslc.plan.ir import Bins
from dslc.plan.launch.layout import Layout
from dslc.plan.launch.private import is_persistent, persistent_blocks
from dslc.program.expr import Tensor, free_in


@dataclass
class Counts:
    blocks: float
    threads: float
    straggling: float = 0  # how much longer than the others the block with the longest range takes, as a share
    overhang: float = 0  # the share that the grid's last tiles may waste, at other sizes of the class
    pages: float = 1  # of virtual memory, that one tile of a tensor lies in
    cluster_doublings: float = 0
    shared_bytes: float = 0  # of one block, for its temporaries
    # Of one thread, from start to end:
    arithmetic: float = 0
    division: float = 0
    indexing: float = 0
    accesses: float = 0
    masked: float = 0  # of those
    elements: float = 0  # that those load or store
    shuffles: float = 0
    scan_steps: float = 0
    conversions: float = 0  # words that pass from one of a backend's own layouts to another
    passes: float = 0
    table_updates: float = 0
    barriers: float = 0
    meetings: float = 0  # with the other blocks of a cluster
    waits: float = 0
    waits_ahead: float = 0
    tickets: float = 0  # 1 in a chain
    lines: float = 0  # of the first-level cache, which its warp touches
    # Of one thread, at its fullest:
    loaded: float = 0  # words
    kept: float = 0  # words that have to outlast a pass
    waiting: float = 0  # elements that have to outlast a reduction
    scanned: float = 0  # words
    addresses: float = 0
    points: float = 0
    code: float = 0  # instructions, with each loop once
    # Of the printed kernel:
    compiling: float = 0  # seconds, roughly
    # Of the launch, in bytes:
    read: float = 0
    written: float = 0
    cache_read: float = 0
    cache_written: float = 0
    unfilled: float = 0  # of the sectors that stores write only in part
    reread: float = 0  # in a later pass of one block
    block_bytes: float = 0  # that one block touches
    far_reread: float = 0  # by a later block, after more than the cache holds
    evicted: float = 0  # that a later link of a chain no longer finds in the cache
    stalled: float = 0  # that memory could have moved while links wait for each other
    pieces: float = 0  # jumps in memory
    written_pieces: float = 0  # of those
    torn: float = 0  # written pieces that fill a sector only in part, which another block then completes
    atomic_sectors: float = 0
    collisions: float = 0  # atomics on the busiest sector


@dataclass
class _Traffic:
    """One tensor's bytes in a launch, either read or written."""

    whole: float = 0  # each once
    block: float = 0  # the most that one pass of a block touches
    again: float = 0  # what the other passes of a block touch


def count(profile: Profile, layout: Layout, tables: Mapping[Tensor, Bins] | None = None) -> Counts:
    return Counting(profile, layout, tables or {}).counts


class Counting:
    def __init__(self, profile: Profile, layout: Layout, tables: Mapping[Tensor, Bins]) -> None:
        self._profile, self._layout, self._tables = profile, layout, tables
        self._target = target = profile.context.target
        lengths = profile.lengths
        self._sizes = sizes = [tile.size for tile in layout.tiles]
        self._held = [tile.registers * tile.vector for tile in layout.tiles]
        self._vectors = [tile.vector for tile in layout.tiles]
        self._lanes = [min(tile.threads, max(WARP // tile.stride, 1)) for tile in layout.tiles]
        self._trips = [_trips(*each) for each in zip(lengths, sizes, profile.unevenness, strict=True)]
        self._in_tile = [min(pair) for pair in zip(lengths, sizes, strict=True)]
        self._in_block = [self._in_tile[n] if n in profile.grid else length for n, length in enumerate(lengths)]
        self._overhanging = {n for n, size in enumerate(sizes) if profile.multiples[n] % size}
        self._tiles = float(prod([self._trips[number] for number in profile.grid]))
        self.counts = counts = Counts(self._tiles, layout.threads)
        if is_persistent(tables):
            counts.blocks = min(self._tiles, persistent_blocks(profile.survey.group, tables, layout.threads, target))
        self._shared = profile.survey.in_shared_memory(layout.tiles, layout.cluster)
        self._turns = profile.turns(layout.tiles)
        turned = sum(turn.elements * tensor.dtype.size for tensor, turn in self._turns.items())
        counts.shared_bytes = sum(self._shared.values()) + turned
        self._rounds = self._tiles / counts.blocks
        for length, ratio, size, trips in zip(lengths, profile.unevenness, sizes, self._trips, strict=True):
            counts.straggling = max(counts.straggling, math.ceil(length * ratio / size) / trips - 1)
        for number in self._overhanging.intersection(profile.grid):
            mean = (sizes[number] - math.gcd(sizes[number], profile.multiples[number])) / 2
            counts.overhang += mean / max(lengths[number], sizes[number])
        self.traffic: dict[tuple[Tensor, bool], _Traffic] = {}
        self.rereads: list[tuple[Stream, float]] = []  # with the bytes of each
        self._spans: list[Stream] = []
        fullness: dict[Loop | None, tuple[float, float]] = {None: (0, 0)}
        for loop in profile.loops(layout.looped):
            fullness[loop] = self._loop(loop, *fullness[loop.parent])
        counts.indexing += 8 * max(len(profile.grid) - 1, 0) * self._rounds  # takes the block's number apart
        counts.compiling = compile_seconds(profile, layout)
        self._memory()
        for bins in tables.values():
            counts.atomic_sectors += counts.blocks * bins.count * 4 / SECTOR
            counts.collisions = max(counts.collisions, counts.blocks / profile.context.points(free_in(bins.row)))
            counts.accesses += 3 * bins.count / layout.threads  # it is cleared, read and added
        counts.barriers += 2 * bool(tables) + bool(self._turns)
        # Up to here, a cluster has counted as one block.
        counts.blocks, counts.block_bytes = counts.blocks * layout.cluster, counts.block_bytes / layout.cluster
        counts.cluster_doublings = math.log2(layout.cluster)

    def _points(self, numbers: Numbers) -> int:
        """How many a thread holds."""
        points, held = 1, self._held
        for number in numbers:
            points *= held[number]
        return points

    def _loop(self, loop: Loop, outer_loaded: float, outer_kept: float) -> tuple[float, float]:
        """Counts one body. Gives the words that it has loaded, and those that it keeps, for the loops within it."""
        counts, points = self.counts, self._points
        passes = prod([self._trips[number] for number in loop.around]) * self._rounds
        totals = vars(counts)
        for (unit, free), cost in loop.work.items():
            held = points(free)
            totals[unit] += cost * held * passes
            counts.code += cost * held
            counts.points = max(counts.points, held)
        kept = outer_kept + sum([words * points(free) for free, words in loop.carried.items()])
        met = {number for each in loop.collectives for number in each.axes if each.scan or number not in self._looping}
        stored = {number for stream in loop.streams.values() if stream.kind != "load" for number in stream.free}
        loaded = waiting = addresses = 0.0
        for stream in loop.streams.values():
            accesses, elements = self._stream(stream, loop, passes)
            addresses += accesses
            counts.elements += elements * passes
            counts.masked += accesses * passes * (not self._overhanging.isdisjoint(stream.free))
            if stream.kind == "load" and not (loop.collectives and accesses == elements and self._is_weight(stream)):
                loaded += max(elements * stream.tensor.dtype.size / 4, accesses)
                waiting += elements * (not met.isdisjoint(stored.intersection(stream.free)))
        for collective in loop.collectives:
            if collective.paired:
                kept += self._paired(collective, passes)
            else:
                self._collective(collective, passes)
        for swap in loop.swaps:
            self._swap(swap, passes)
        loads = [stream.tensor for stream in loop.streams.values() if stream.kind == "load"] if self._shared else []
        waits = 0 if loads and self._shared.keys() >= set(loads) else loop.waits
        ahead = self._layout.loads_ahead and loop.parent is not None and waits > 0
        counts.accesses += addresses * passes
        counts.passes += passes * bool(loop.parent or is_persistent(self._tables))
        counts.barriers += loop.barriers * passes
        counts.meetings += loop.barriers * passes * (self._layout.cluster > 1)
        counts.waits += (waits - ahead) * passes
        counts.waits_ahead += ahead * passes
        counts.code += addresses
        counts.loaded = max(counts.loaded, loaded)
        counts.kept = max(counts.kept, kept + outer_loaded + loaded * ahead)
        counts.waiting = max(counts.waiting, waiting)
        counts.addresses = max(counts.addresses, addresses)
        return outer_loaded + loaded, kept

    def _is_weight(self, stream: Stream) -> bool:
        """If a reduced row has vectors and its weights have none, the assembler loads those only as it needs them."""
        has_vectors = stream.along >= 0 and self._vectors[stream.along] > 1
        return has_vectors and self._profile.bytes_of(stream.tensor) <= self._target.card.near_bytes

    @property
    def _looping(self) -> Numbers:
        return self._profile.numbered(self._layout.looped)

    def _may_cross_warps(self, number: int) -> bool:
        """A backend with its own layout puts the fastest index first. Its versions order the others differently."""
        layout, is_open = self._layout, sum(size > 1 for size in self._sizes) > 2
        return self._target.features.own_layout and is_open and layout.threads > WARP and number != layout.order[0]

    def _collective(self, collective: Collective, passes: float) -> None:
        counts, tiles = self.counts, self._layout.tiles
        lines = self._points(collective.kept)
        for number in collective.axes:
            tile = tiles[number]
            if tile.size == 1:
                continue
            rounds = tile.threads.bit_length() - 1
            across = tile.threads > 1 and (tile.threads * tile.stride > WARP or self._may_cross_warps(number))
            leaves = tile.threads * tile.stride > self._layout.threads
            counts.barriers += (across + leaves) * passes
            counts.meetings += leaves * passes
            steps = lines * (rounds + 2 * across + 6 * leaves) * (collective.words + collective.cost / 2)
            if collective.scan:
                steps *= tile.registers
                counts.scanned = max(counts.scanned, lines * self._held[number] * collective.words)
                counts.scan_steps += steps * passes
                counts.arithmetic += lines * self._held[number] * collective.cost * passes * (tile.threads > 1)
            else:
                counts.shuffles += steps * passes
            counts.code += steps

    def _paired(self, collective: Collective, passes: float) -> float:
        """Each register meets other threads on its own, level by level. Gives the words that a loop holds."""
        counts, (number,), lines = self.counts, collective.axes, self._points(collective.kept)
        tile, sweeps = self._layout.tiles[number], 1 + collective.scan
        across = (tile.threads // self._lanes[number]).bit_length() - 1
        if not (collective.scan or self._target.features.own_layout):
            across = -(-across // max(self._lanes[number].bit_length() - 1, 1))  # several levels meet at once
        if leaves := tile.threads * tile.stride > self._layout.threads:
            across = 2
        counts.meetings += leaves * passes
        rounds = tile.threads.bit_length() - 1 + 2 * across + 4 * leaves
        steps = lines * tile.registers * rounds * sweeps * (collective.words + collective.cost / 2)
        levels = (min(int(self._trips[number]), collective.paired // tile.size) - 1).bit_length()
        # Between passes a total is chosen at run time. Within a thread, each position is known.
        stacked, own = lines * levels * sweeps, lines * self._held[number] * collective.scan
        counts.shuffles += steps * passes
        counts.barriers += across * passes
        counts.arithmetic += ((stacked + own) * collective.cost + stacked * sweeps * collective.words) * passes
        counts.code += steps + (stacked + own) * collective.cost
        counts.scanned = max(counts.scanned, lines * self._held[number] * collective.words * collective.scan)
        keeps_old = collective.scan or self._target.features.own_layout  # totals, beside the new ones
        return lines * (2 * levels if keeps_old else levels + (levels > 0)) * collective.words

    def _swap(self, swap: Swap, passes: float) -> None:
        """Within a thread, values only change their names."""
        counts, tile, points = self.counts, self._layout.tiles[swap.along], self._points(swap.free)
        lanes = tile.threads - 1 if swap.fixed else swap.bits // tile.vector % tile.threads
        across = lanes * tile.stride >= WARP or (lanes > 0 and self._may_cross_warps(swap.along))
        steps = points / (self._held[swap.along] if swap.fixed else 1) * (lanes.bit_count() + 2 * across)
        counts.shuffles += steps * passes
        counts.barriers += 2 * across * passes
        counts.code += steps

    def _stream(self, stream: Stream, loop: Loop, passes: float) -> tuple[float, float]:
        """Counts a stream's bytes. Gives a thread's instructions and elements in one pass."""
        counts, size, tensor = self.counts, stream.tensor.dtype.size, stream.tensor
        points, vector = self._points(stream.free), self._vectors[stream.along] if stream.along >= 0 else 1
        lanes: Sequence[int] = self._lanes
        spacing: Sequence[int] = self._vectors
        if self._target.features.own_layout:
            points, vector, lanes, spacing = self._own_layout(stream, points, vector, passes)
        elif tensor in self._turns:
            lanes = [min(length, WARP) if number == stream.along else 1 for number, length in enumerate(self._sizes)]
            spacing = [1] * len(lanes)
            counts.shuffles += 2 * points  # a store to shared memory and a load cost about as much
        accesses = elements = sectors = 0.0
        for (run, longest), number in stream.accesses.items():
            width = min(vector, longest)
            instructions = number * points / width
            accesses, elements = accesses + instructions, elements + number * points * run
            pieces, span = pieces_touched(stream.strides, lanes, width * run * size, spacing)
            pieces = min(pieces, WARP)
            span = min(span, WARP / pieces * max(width * run * size, SECTOR))  # a lane touches only what it accesses
            if stream.loose >= 0 and run > 1:
                accesses += instructions * (run - 1)
                span /= self._traded(stream.loose, run, instructions * passes)
                instructions *= run
            counts.lines += passes * instructions * pieces * max((span + stream.slack) / LINE, 1)
            sectors += instructions * pieces * max((span + stream.slack) / SECTOR, 1)
        if tensor in self._shared:
            counts.table_updates += passes * elements * (stream.kind == "atomic")
            return accesses, elements
        if stream.kind == "atomic" and tensor in self._tables:
            updates = elements
            if not self._target.features.shared_atomics:  # then each access ends with its warps adding up their counts
                updates = (elements + stream.accesses.total()) * max(self._tables[tensor].count / WARP, 8)
            counts.table_updates += passes * updates
            return accesses, elements
        if stream.kind != "load":
            warps = max(prod([self._layout.tiles[number].threads for number in stream.free]) / WARP, 1)
            made = counts.blocks * warps * passes * stream.share
            sectors *= made
            counts.cache_written += sectors * SECTOR
            stored = elements * made * WARP
            if stream.kind == "atomic":
                # Lanes that data send to one place take turns.
                turns = stored if stream.along < 0 else sectors
                counts.atomic_sectors += turns if any(stride.spread for stride in stream.strides) else sectors
                counts.collisions = max(counts.collisions, turns / max(self._profile.bytes_of(tensor) / SECTOR, 1))
            else:
                counts.unfilled += max(sectors * SECTOR - stored * size, 0)
        self._footprint(stream, loop, passes)
        return accesses, elements

    def _traded(self, number: int, width: int, runs: float) -> int:
        """Counts how threads trade loose runs. Gives the factor by which that narrows each store's span."""
        if self._target.features.own_layout:
            self.counts.conversions += runs * width
            self.counts.barriers += 2
            return width
        if not self._layout.tiles[number].can_trade(width):
            return 1
        trades = runs * width / 2 * math.log2(width)
        self.counts.shuffles += trades
        self.counts.arithmetic += 3 * trades
        return width

    def _own_layout(
        self, stream: Stream, points: int, vector: int, passes: float
    ) -> tuple[int, int, Sequence[int], Sequence[int]]:
        """Such a backend gives each large access the layout that suits it, and converts."""
        sizes, threads = self._sizes, self._layout.threads
        share = prod([sizes[number] for number in stream.free]) // threads
        if not share:
            return points, vector, self._lanes, self._vectors
        longest = max([longest for _, longest in stream.accesses])
        width = min(longest, share, sizes[stream.along]) if stream.along >= 0 else 1
        lanes, spacing, left = [1] * len(sizes), [1] * len(sizes), WARP
        spacing[stream.along] = width
        for number in dict.fromkeys([stream.along, *self._layout.order] if longest > 1 else self._layout.order):
            if number in stream.free:
                lanes[number] = min(left, sizes[number] // spacing[number])
                left //= lanes[number]
        if share != points or lanes != self._lanes or (stream.kind != "load" and width != vector):
            if share == points and all(lanes[n] == self._lanes[n] for n in stream.free) and width == vector:
                return share, width, lanes, spacing
            self.counts.conversions += passes * points * stream.accesses.total()
            self.counts.barriers += 2 * passes
        return share, width, lanes, spacing

    def _bytes(self, stream: Stream, values: Sequence[float]) -> tuple[float, float]:
        """The bytes, in whole sectors, that so many values of each index touch, and the length of each piece."""
        if (own := tuple([values[number] for number in stream.free])) not in stream.footprints:
            pieces, run = pieces_touched(stream.strides, values, max(stream.accesses)[0] * stream.tensor.dtype.size)
            most = min(prod(own) * stream.accesses.total() * SECTOR, self._profile.bytes_of(stream.tensor) + SECTOR)
            stream.footprints[own] = min(pieces * max(run + stream.slack, SECTOR), most) * stream.share, run
        return stream.footprints[own]

    def _footprint(self, stream: Stream, loop: Loop, passes: float) -> None:
        counts, profile, card = self.counts, self._profile, self._target.card
        whole = self._bytes(stream, profile.lengths)[0]
        block = self._bytes(stream, self._in_block)[0]
        tile, run = (
            self._bytes(stream, self._in_tile) if loop.around else (block, self._bytes(stream, self._in_tile)[1])
        )
        total = block * self._tiles
        if whole > VIRTUAL_PAGE:
            counts.pages = max(counts.pages, pages_touched(stream.strides, self._in_tile))
        if stream.kind == "load":
            # The first-level cache serves what a multiprocessor's blocks, or a block's passes, read over and over.
            again = max(tile * passes / self._rounds - block, 0)
            counts.cache_read += total * _share_evicted(whole, card.near_bytes / 2) if total > 2 * whole else total
            counts.cache_read += again * self._tiles * _share_evicted(block * WARP, card.near_bytes)
        pieces = whole / min(max(run, SECTOR), PAGE)
        counts.pieces += pieces
        counts.written_pieces += pieces * (stream.kind != "load")
        if stream.kind != "load" and (stream.slack > SECTOR / 4 or (run < SECTOR and stream.along >= 0)):
            counts.torn += whole / run
        traffic = self.traffic.setdefault((stream.tensor, stream.kind != "load"), _Traffic())
        earlier = traffic.whole
        traffic.whole = min(earlier + whole, profile.bytes_of(stream.tensor) + SECTOR)
        repeated = (earlier + whole - traffic.whole) * (stream.kind == "load")
        if repeated > SECTOR and any(
            other.tensor == stream.tensor and other not in loop.streams.values() for other in self._spans
        ):
            traffic.again += repeated
            self.rereads.append((stream, repeated))
        traffic.block = max(traffic.block, block)
        self._spans.append(stream)

    def _memory(self) -> None:
        counts, profile = self.counts, self._profile
        for (_, written), traffic in self.traffic.items():
            counts.block_bytes += traffic.block
            counts.reread += traffic.again
            if written:
                counts.written += traffic.whole
            else:
                counts.read += traffic.whole
        # What does not vary with an index of the grid is read again for each of that index's tiles.
        total = counts.read + counts.written
        for stream in self._spans:
            counts.read += self.traffic[stream.tensor, True].whole if stream.kind == "atomic" else 0
            outer, copies = 1.0, 1.0
            for number in profile.grid if stream.kind == "load" else ():
                trips = self._trips[number]
                outer *= trips
                if number not in stream.free and trips > 1:
                    copies *= 1 + (trips - 1) * _share_evicted(total / outer, self._target.card.cache_bytes / 2)
            if copies > 1:
                extra = self.traffic[stream.tensor, False].whole * (copies - 1)
                counts.far_reread += extra
                self.rereads.append((stream, extra))


def _trips(length: int, size: int, unevenness: float) -> float:
    """The tiles of a range. If lengths vary, the last tile is half empty on average."""
    return max((length + (size - 1) / 2) / size, 1) if unevenness > 1 else -(-length // size)


def _share_evicted(distance: float, capacity: float) -> float:
    """The share of data that a cache has lost when they come again after `distance` bytes."""
    ratio = min(distance / capacity, 100)
    return 1 - 1 / math.sqrt(1 + ratio**6)
