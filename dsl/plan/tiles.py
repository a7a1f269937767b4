"""Lays a launch's indices out: for each, how many values a block takes, and which threads hold them."""

import math
from collections.abc import Iterable
from dataclasses import replace

from dslc.plan.budget import WARP, Budget, budget_for, work_beside
from dslc.plan.combiners import combiner_of
from dslc.plan.cost import fastest_index, power_above, power_below
from dslc.plan.ir import Tile
from dslc.plan.survey import Survey
from dslc.program.bounds import is_rectangular
from dslc.program.expr import Index, Reduce, Scan, walk
from dslc.program.poly import extent

_STEPS = 4  # of a scan that a thread steps through alone, whose loads are in flight together
_RAGGED_STEPS = 8  # the same, of a range that data decide
_WINDOW_POINTS = 4  # of a thread, whose first loads wait on memory together while the later ones hit the cache
_SHORT_ROW_THREADS = 8  # enough for a cache line


def choose_tiles(survey: Survey) -> tuple[dict[Index, Tile], int]:
    """The tiles, outermost first, and the number of threads."""
    layout = _Layout(survey)
    main = layout.by_priority(survey.nests[0])
    budget = budget_for(survey, main, math.prod(layout.tiles[i].size for i in survey.nests[0] if i in layout.tiles))
    if _transposes(survey, main):
        layout.lay_transpose(main[0], main[1], budget)
    layout.lay(main, budget)
    threads = max([WARP, *(tile.threads * tile.stride for tile in layout.tiles.values())])
    if len(survey.nests) > 1 and not survey.grid:
        threads = max(threads, min(budget.threads, 4 * WARP))
    for nest in survey.nests[1:]:
        indices = layout.by_priority(nest)
        layout.lay(indices, Budget(threads, work_beside(survey, indices, budget.work)))
    order = sorted(survey.indices, key=survey.speed)
    return {index: _settled(survey, index, layout.tiles[index]) for index in order}, threads


def waits_on_loads(survey: Survey, tiles: dict[Index, Tile], threads: int) -> bool:
    """Whether a launch loops in so few threads that their loads cannot keep the memory busy."""
    context = survey.context
    blocks = math.prod(-(-context.length(index) // tiles[index].size) for index in survey.grid)
    long = any(context.length(index) > 4 * tile.size for index, tile in tiles.items() if index not in survey.grid)
    twice = any(survey.is_read_twice(index) for index, tile in tiles.items() if not tile.resident)
    return long and (twice or blocks * threads <= context.target.card.multiprocessors * 512)


def needs_flat_tiles(survey: Survey, tiles: dict[Index, Tile]) -> bool:
    """Whether a backend that lays tiles out itself has no vector to tell it which of several axes is the fastest."""
    tiled = [index for index, tile in tiles.items() if tile.size > 1]
    if not survey.context.target.features.own_layout or len(tiled) < 2 or set(survey.indices) != set(survey.grid):
        return False
    plain = not any(statement.accumulate for statement in survey.statements)
    main = _Layout(survey).by_priority(tiled)
    return plain and all(tile.vector == 1 for tile in tiles.values()) and not _transposes(survey, main)


def _transposes(survey: Survey, main: list[Index]) -> bool:
    both = main[:2]
    pointwise = len(main) > 1 and all(index in survey.grid for index in main)
    return pointwise and all(survey.context.length(index) >= 16 and survey.streams(index, set(both)) for index in both)


def _settled(survey: Survey, index: Index, tile: Tile) -> Tile:
    """The tile, with what is known of how it covers its range."""
    context, length = survey.context, extent(index)
    longest = context.longest(index)
    # For the grid a block number costs next to nothing, and keeps the code right for any size.
    numbered = index in survey.grid and context.intervals(length)[1] > tile.size
    if longest is None or longest > tile.size or numbered:
        multiple = context.facts.multiple(length)
        peeled = index == survey.peelable and multiple % tile.vector > 0
        return replace(tile, full=multiple % tile.size == 0, peeled=peeled)
    if not context.target.features.own_layout:
        tile = replace(tile, registers=-(-longest // (tile.threads * tile.vector)))
    full = context.equals(length, tile.size)
    if not full:
        context.assume(length, tile.size)
    return replace(tile, resident=True, full=full)


class _Layout:
    """Starts with the tiles that leave no choice."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.context = survey, survey.context
        steps = 1 if self.context.target.features.own_layout else _STEPS  # which would spread them over threads
        self.tiles = dict.fromkeys(survey.stepped, Tile(vector=steps)) | dict.fromkeys(self._serial(), Tile())
        for axis in (axis for node in survey.reductions if _carries_states(node) for axis in node.axes):
            size = power_above(self.context.length(axis))
            vector = survey.vector(axis, size)
            self.tiles[axis] = Tile(size // vector, vector=vector)

    def _serial(self) -> list[Index]:
        """The indices that a block takes one value at a time."""
        survey = self.survey
        serial = {outer for index in survey.indices for outer in index.free - {index}}
        for node in survey.reductions:
            combiner = combiner_of(node)
            serial.update(node.axes if combiner.serial else () if combiner.commutative else node.axes[:-1])
        return [i for i in survey.indices if i in serial or not (self.context.target.fuse or i in survey.grid)]

    def by_priority(self, nest: Iterable[Index]) -> list[Index]:
        """Of those without a tile: the fast indices, then the inner ones, then the rest of the grid from the last."""

        def priority(index: Index) -> tuple[int, bool, int]:
            weight, dim = self.survey.speed(index)
            return -weight, index in self.survey.grid, -dim

        return sorted((i for i in reversed(self.survey.indices) if i in nest and i not in self.tiles), key=priority)

    def lay_transpose(self, first: Index, second: Index, budget: Budget) -> None:
        """A warp takes 8 by 4 vectors, whole sectors both ways, and each thread turns its own square."""
        survey, both = self.survey, {first, second}
        vectors = {index: min(survey.vector(index, 8), 16 // max(survey.streams(index, both))) for index in both}
        threads, across = budget.threads, 8
        stored = {fastest_index(store.tensor, store.subscripts, self.context) for store in survey.statements}
        if min(vectors.values()) == 1:
            # Without vectors, the cache can make up for scattered loads but not for scattered stores.
            threads, across = 2 * threads, 16
            first, second = (second, first) if second in stored else (first, second)
        elif second not in stored and vectors[first] == vectors[second]:
            first, second = second, first  # with them, loads gain more from whole cache lines
        repeats = power_below(4 / vectors[first] * 2.0**self.context.target.tuning.work)
        self.tiles[first] = Tile(repeats, across, vectors[first], 1)
        self.tiles[second] = Tile(power_below(4 / vectors[second]), max(threads // across, 2), vectors[second], across)

    def lay(self, indices: list[Index], budget: Budget) -> None:
        """Each index in turn takes what those that it varies together with have left."""
        for index in indices:
            if index not in self.tiles:
                self.tiles[index] = self._tile(index, indices, budget)

    def _tile(self, index: Index, indices: list[Index], budget: Budget) -> Tile:
        survey, leads = self.survey, index == indices[0]
        mates = [[self.tiles[mate] for mate in nest if mate in self.tiles] for nest in survey.nests if index in nest]
        stride, threads = _free_threads([tile for tiles in mates for tile in tiles], budget.threads)
        held = max(math.prod(tile.registers * tile.vector for tile in tiles) for tiles in mates)
        work = max(budget.work // held, 1)
        size = min(power_above(self.context.length(index)), threads * work, budget.width if leads else threads * work)
        if index in survey.grid and not leads:
            size = min(size, self._spare())
        elif index in survey.grid and any(later not in survey.grid for later in indices):
            held_here = _WINDOW_POINTS if survey.slides_in_a_loop(index) else survey.vector(index, work)
            size = min(size, threads * held_here)  # the other registers go to the inner loop
        elif not is_rectangular(index) and not leads:
            threads = min(threads, max(WARP // stride, 1))  # only those that would otherwise stand idle
            size = min(size, threads * min(work, _RAGGED_STEPS))
        longest_vector = min(size, work if survey.stepped else max(work, 16 // held))
        vector = survey.vector(index, longest_vector) if leads or survey.is_fast(index) else 1
        threads = max(min(threads, size // vector), 1)
        if index not in survey.grid and leads and len(indices) > 1 and self._spare() > 1:
            threads = min(threads, max(size // work, _SHORT_ROW_THREADS))  # and other rows take the rest
        if index in survey.scanned and not survey.is_fast(index):
            vector = size // threads  # consecutive points make one scan across threads enough
        return Tile(size // threads // vector, threads, vector, stride if threads > 1 else 1)

    def _spare(self) -> int:
        """How large one more tile of the grid can be while there still is a block for each multiprocessor."""
        blocks = math.prod(-(-self.context.length(i) // self.tiles.get(i, Tile()).size) for i in self.survey.grid)
        threads = math.prod(tile.threads for tile in self.tiles.values())
        return max(power_below(blocks / self.context.target.card.multiprocessors), WARP // threads, 1)


def _carries_states(node: Reduce) -> bool:
    """Whether a scan along an outer index has one state for each point of this reduction."""
    scans = (part for part in walk(node) if isinstance(part, Scan))
    return any(scan.along not in node.axes and not scan.free.isdisjoint(node.axes) for scan in scans)


def _free_threads(others: list[Tile], threads: int) -> tuple[int, int]:
    """The stride and the count of the longest run of thread-id bits that `others` leave."""
    used = 0
    for tile in others:
        used |= (tile.threads - 1) * tile.stride
    runs = [
        (1 << low, 1 << count)
        for low in range(threads.bit_length())
        for count in range(threads.bit_length() - low)
        if not used & ((1 << count) - 1) << low
    ]
    return max(runs, key=lambda run: run[1])
