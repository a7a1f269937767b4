"""Chooses each launch's threads, and for each index how many values a block and a thread take."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from dslc.plan.alignment import run_length
from dslc.plan.combiners import combiner_of
from dslc.plan.context import Context
from dslc.plan.cost import accesses, arithmetic, contiguity, fastest_index, nests
from dslc.plan.ir import Group, Tile
from dslc.program.bounds import is_rectangular
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent
from dslc.program.simplify import tightener

MOST_RESIDENT = 16384  # points of a row that one block keeps in registers
MANY_SCANS = 4  # with this many states, a thread has work enough in stepping through them alone
_STEPS = 4  # of such scans whose loads are in flight together
_MOST_COLUMNS = 8  # that a thread scans down, each with its own state and steps
_LEAST_PEELED = 1 << 18  # points, below which a launch takes longer to start than to run
WARP = 32
_MOST_INSTRUCTIONS = 1024  # of a thread in one tile, which bounds compile time
_MOST_THREADS = 1024
_CACHE_LINE = 128  # bytes
_BYTES_IN_FLIGHT = 64  # that a thread of a pointwise launch reads and writes
_MOST_LOADED = 64  # elements that a thread holds at once
_MOST_REGISTERS = 128  # that a thread spends on its points


def power_above(value: int) -> int:
    return 1 << max(value - 1, 0).bit_length()


def power_below(value: float) -> int:
    return 1 << max(int(value), 1).bit_length() - 1


@dataclass(frozen=True)
class _Budget:
    threads: int
    work: int  # points a thread
    width: int = _MOST_THREADS * _MOST_LOADED  # the most values of the fastest index in a tile


def choose_tiles(group: Group, context: Context, *, persistent: bool) -> tuple[dict[Index, Tile], int]:
    """The tiles, outermost first, and the number of threads."""
    return _Tiler(group, context, persistent).run()


def waits_on_loads(group: Group, tiles: Mapping[Index, Tile], context: Context) -> bool:
    """Whether a launch loops in so few threads that their loads cannot keep the memory busy."""
    blocks = math.prod(-(-context.length(index) // tiles[index].size) for index in group.grid)
    threads = max(tile.threads * tile.stride for tile in (Tile(), *tiles.values()))
    long = any(context.length(index) > 4 * tile.size for index, tile in tiles.items() if index not in group.grid)
    twice = any(_is_read_twice(index, group.statements) for index, tile in tiles.items() if not tile.resident)
    return long and (twice or blocks * threads <= context.target.card.multiprocessors * 512)


def _is_read_twice(index: Index, statements: list[Statement]) -> bool:
    """Whether a row is reduced in one pass and written in another."""
    reductions = (node for node in walk(*(s.value for s in statements)) if isinstance(node, Reduce))
    return any(index in s.axes for s in statements) and any(index in node.axes for node in reductions)


class _Tiler:
    def __init__(self, group: Group, context: Context, persistent: bool) -> None:
        self.context = context
        self.grid = group.grid
        self.persistent = persistent
        tighten = tightener(context.facts)
        self.statements = [statement.map(tighten) for statement in group.statements]
        nodes = list(walk(*(expr for statement in group.statements for expr in statement.expressions)))
        self.indices = list(dict.fromkeys([*group.grid, *(node for node in nodes if isinstance(node, Index))]))
        self.nests = sorted(
            (nest | set(group.grid) for nest in nests(group.statements)), key=context.points, reverse=True
        )
        self.weights = contiguity(self.statements, context)
        self.accesses = list(accesses(self.statements))
        scans = [node for node in nodes if isinstance(node, Scan)]
        reductions = [node for node in nodes if isinstance(node, Reduce)]
        # One long axis with nothing inside it can have its last tile apart, so that the others have whole vectors.
        alone = len(self.indices) == len(group.grid) == 1 and context.target.fuse and not persistent
        self.peelable = group.grid[0] if alone and context.length(group.grid[0]) >= _LEAST_PEELED else None
        self.scanned = {scan.along for scan in scans}
        self.tiles = {index: Tile() for index in self._serial(reductions)}
        states = Counter(along for along, _ in {(scan.along, scan.values) for scan in scans})
        self.stepped = [along for along, count in states.items() if count >= MANY_SCANS and not self._is_fast(along)]
        steps = 1 if context.target.features.own_layout else _STEPS  # its own layout would spread them over threads
        self.tiles = dict.fromkeys(self.stepped, Tile(vector=steps)) | self.tiles
        for node in reductions:
            # A scan along an outer index carries one state for each point of this reduction.
            if any(
                scan.along not in node.axes and not scan.free.isdisjoint(node.axes)
                for scan in walk(node)
                if isinstance(scan, Scan)
            ):
                for axis in node.axes:
                    size = power_above(context.length(axis))
                    self.tiles[axis] = Tile(size // self._vector(axis, size), vector=self._vector(axis, size))

    def _serial(self, reductions: list[Reduce]) -> list[Index]:
        """The indices that a block takes one value at a time."""
        serial = {outer for index in self.indices for outer in index.free - {index}}
        for node in reductions:
            combiner = combiner_of(node)
            serial.update(node.axes if combiner.serial else () if combiner.commutative else node.axes[:-1])
        return [i for i in self.indices if i in serial or not (self.context.target.fuse or i in self.grid)]

    def run(self) -> tuple[dict[Index, Tile], int]:
        main = self._by_priority(self.nests[0])
        budget = self._budget(main)
        if self._transposes(main):
            self._lay_transpose(main[0], main[1], budget)
        self._lay(main, budget)
        threads = max([WARP, *(tile.threads * tile.stride for tile in self.tiles.values())])
        if len(self.nests) > 1 and not self.grid:
            threads = max(threads, min(budget.threads, 4 * WARP))
        for nest in self.nests[1:]:
            self._lay(self._by_priority(nest), replace(budget, threads=threads, width=threads * budget.work))
        return {index: self._settled(index) for index in sorted(self.indices, key=self._depth)}, threads

    def _depth(self, index: Index) -> tuple[bool, int, int]:
        """Sorts indices as memory has them, with the fastest last."""
        using = [access for access in self.accesses if index in free_in(access[1])]
        _, subscripts = max(using, key=lambda access: self.context.points(free_in(access[1])), default=(None, ()))
        dims = [dim - len(subscripts) for dim, subscript in enumerate(subscripts) if index in subscript.free]
        return self._is_fast(index), self.weights[index] * self._is_fast(index), max(dims, default=0)

    def _is_fast(self, index: Index) -> bool:
        """Whether a fair share of the bytes lie next to each other along an index."""
        return self.weights[index] * 8 >= max(self.weights.values(), default=1)

    def _settled(self, index: Index) -> Tile:
        tile, length = self.tiles[index], extent(index)
        longest = self.context.longest(index)
        # For the grid a block number costs next to nothing, and keeps the code right for any size.
        if (
            longest is None
            or longest > tile.size
            or (index in self.grid and self.context.intervals(length)[1] > tile.size)
        ):
            multiple = self.context.facts.multiple(length)
            return replace(
                tile, full=multiple % tile.size == 0, peeled=index == self.peelable and multiple % tile.vector > 0
            )
        if not self.context.target.features.own_layout:
            tile = replace(tile, registers=-(-longest // (tile.threads * tile.vector)))
        full = self.context.equals(length, tile.size)
        if not full:
            self.context.assume(length, tile.size)
        return replace(tile, resident=True, full=full)

    def _by_priority(self, nest: Iterable[Index]) -> list[Index]:
        """The fast indices, then the inner ones, then the rest of the grid from the last."""
        left = [index for index in reversed(self.indices) if index in nest and index not in self.tiles]
        return sorted(left, key=lambda i: (-self.weights[i] * self._is_fast(i), i in self.grid, -self._depth(i)[2]))

    def _transposes(self, main: list[Index]) -> bool:
        both = main[:2]
        pointwise = len(main) > 1 and all(index in self.grid for index in main)
        long = all(self.context.length(index) >= 16 for index in both)
        return pointwise and long and all(self._streams(index, set(both)) for index in both)

    def _streams(self, index: Index, over: set[Index]) -> list[int]:
        """The element sizes of the accesses that vary with all of `over`, and fastest with `index`."""
        return [
            tensor.dtype.size
            for tensor, subscripts in self.accesses
            if over <= free_in(subscripts) and fastest_index(tensor, subscripts, self.context) == index
        ]

    def _vector(self, index: Index, most: int) -> int:
        """Enough for a wide access to the narrowest type, unless the widest would then stride through the cache."""
        runs = {
            (tensor, subscripts): self._run(tensor, subscripts, index)
            for tensor, subscripts in self.accesses
            if fastest_index(tensor, subscripts, self.context) == index
        }
        stores = [
            s
            for s in self.statements
            if (s.tensor, s.subscripts) in runs and index in free_in(s.subscripts) and not s.accumulate
        ]
        if not runs or any(self._run(s.tensor, s.subscripts, index, s.guard) == 1 for s in stores):
            return 1
        sizes = [tensor.dtype.size for (tensor, _), run in runs.items() if run > 1] or [1]
        target = self.context.target
        access = min(target.card.access_bytes, target.features.access_bytes)
        wanted = min(max(16 // min(sizes), access // max(sizes)), 64 // max(sizes))
        if not target.features.own_layout:
            # Two stores to one vector would each write half of every sector.
            wanted = min([wanted, *(access // store.tensor.dtype.size for store in stores if self._is_large(store))])
        if self.scanned - {index}:
            wanted = min(wanted, _MOST_COLUMNS)
        return min(power_below(wanted * 2.0**target.tuning.vector), max(runs.values()), most)

    def _run(self, tensor: Tensor, subscripts: tuple[Expr, ...], index: Index, guard: Expr = TRUE) -> int:
        return run_length(tensor, subscripts, index, self.context, guard, whole_tiles=index == self.peelable)

    def _is_large(self, store: Statement) -> bool:
        return self.context.points(store.axes) * 4 >= self.context.points(self.nests[0])

    def _budget(self, main: list[Index]) -> _Budget:
        context, tuning = self.context, self.context.target.tuning
        inner = [index for index in main if index not in self.grid]
        vector = self._vector(main[0], _MOST_LOADED) if main else 1
        streams = (self._streams(main[0], set(main[:2])) if main else []) or [4]
        points = context.points(self.grid) / context.target.card.multiprocessors  # of the grid, a multiprocessor
        row = math.prod(power_above(context.length(index)) for index in inner)
        cost = arithmetic(*(statement.value for statement in self.statements), along=main[0] if main else None)
        # One element an access takes many registers for addresses, so a cheap row is better read twice.
        longest = MOST_RESIDENT if vector > 1 or self.scanned or cost > 16 else MOST_RESIDENT // 4
        fitting = power_below(_MOST_REGISTERS / self._registers_a_point(set(main[:2])))
        resident = bool(inner) and main[0] in inner and row <= min(longest, 512 * fitting)
        if resident:
            budget = self._row_budget(inner, vector, points, fitting)
        elif self.stepped:
            return _Budget(2 * WARP, power_below(min(points / 2048, 2)))
        elif not inner:
            budget = self._pointwise_budget(main, vector, sum(streams), points)
        elif main[0] in inner and _is_read_twice(main[0], self.statements):
            # Few rows at a time, so that the cache still holds them for the second pass.
            budget = _Budget(512, 16 if row > 2 * MOST_RESIDENT else 8)
        elif main[0] in inner:
            budget = _Budget(256 if points >= 4 else 512, 16)
        else:
            width = max(power_below(points / 8), _CACHE_LINE // min(streams))
            wide = width >= 128 * vector
            budget = _Budget(128, 4 * vector if wide else 64 if self.scanned else 32, width)
        threads = min(max(int(budget.threads * 2.0**tuning.threads), WARP), _MOST_THREADS)
        taken = math.prod(self.tiles[index].size for index in self.nests[0] if index in self.tiles)
        work = power_below(budget.work * 2.0**tuning.work / taken)
        if not resident:
            most = min(fitting, _MOST_INSTRUCTIONS / max(cost, 1))
            work = min(work, max(power_below(most), vector))
        return replace(budget, threads=threads, work=work)

    def _registers_a_point(self, over: set[Index]) -> float:
        """What a thread holds at once for each of its points: loaded values, addresses of gathers, scans' states."""
        registers = 0.0
        for tensor, subscripts in set(self.accesses):
            if over <= free_in(subscripts):
                indirect = any(isinstance(node, Read | Scan) and node.free >= over for node in walk(*subscripts))
                scattered = indirect or fastest_index(tensor, subscripts, self.context) is None
                registers += 6 if scattered else tensor.dtype.size / 4
        nodes = walk(*(expr for statement in self.statements for expr in statement.expressions))
        states = {node.values for node in nodes if isinstance(node, Scan)}
        return max(registers + sum(value.dtype.size / 8 for values in states for value in values), 1)

    def _pointwise_budget(self, main: list[Index], vector: int, moved: int, points: float) -> _Budget:
        if self.persistent:
            # Each block ends by adding its table to the same few addresses, so few large blocks are best if they fit.
            light = self.context.target.features.shared_atomics and len(self.accesses) <= 4
            large = light and points >= 16 * _MOST_THREADS
            return _Budget(
                _MOST_THREADS if large else 256, max(power_below(_BYTES_IN_FLIGHT / moved / (1 + large)), vector)
            )
        # What a thread works out once, such as a gathered row or the numbers of its tile, wants more points to serve.
        in_flight = _BYTES_IN_FLIGHT * (2 if len(main) > 2 or vector == 1 else 1)
        return _Budget(128, max(min(power_below(in_flight / moved), power_below(points / 256)), vector))

    def _row_budget(self, inner: list[Index], vector: int, rows: float, fitting: int) -> _Budget:
        exact = math.prod(map(self.context.length, inner))
        row = math.prod(power_above(self.context.length(index)) for index in inner)
        work = 32 if row >= 8192 and vector > 1 else 16 if rows * row >= 1 << 14 else max(vector, row // 256)
        work = 2 * work if row // work > 256 and len(inner) > 1 else work
        if not self.context.target.features.own_layout and exact * 4 < row * 3 and row // work > 128:
            work *= 2  # of which `_settled` drops the registers that would only hold padding
        work = max(min(work, fitting), vector)
        return _Budget(max(row // work, 128 if row > 256 else 64), work)

    def _lay_transpose(self, first: Index, second: Index, budget: _Budget) -> None:
        """A warp takes 8 by 4 vectors, whole sectors both ways, and each thread turns its own square."""
        both = {first, second}
        vectors = {index: min(self._vector(index, 8), 16 // max(self._streams(index, both))) for index in both}
        threads, across = budget.threads, 8
        if min(vectors.values()) == 1:
            # Without vectors, the cache can make up for scattered loads but not for scattered stores.
            threads, across = 2 * threads, 16
            stored = {fastest_index(s.tensor, s.subscripts, self.context) for s in self.statements}
            first, second = (second, first) if second in stored else (first, second)
        repeats = power_below(4 / vectors[first] * 2.0**self.context.target.tuning.work)
        self.tiles[first] = Tile(repeats, across, vectors[first], 1)
        self.tiles[second] = Tile(power_below(4 / vectors[second]), max(threads // across, 2), vectors[second], across)

    def _lay(self, indices: list[Index], budget: _Budget) -> None:
        for at, index in enumerate(indices):
            if index in self.tiles:
                continue
            mates = [[self.tiles[mate] for mate in nest if mate in self.tiles] for nest in self.nests if index in nest]
            stride, threads = _free_threads([tile for tiles in mates for tile in tiles], budget.threads)
            held = max(math.prod(tile.registers * tile.vector for tile in tiles) for tiles in mates)
            work = max(budget.work // held, 1)
            length = power_above(self.context.length(index))
            size = min(length, threads * work, budget.width if at == 0 else length)
            if index in self.grid and at > 0:
                size = min(size, self._spare(index))
            elif index in self.grid and any(later not in self.grid for later in indices[1:]):
                size = min(size, threads * self._vector(index, work))  # the registers go to the inner loop
            elif not is_rectangular(index) and at > 0:
                size, threads = min(size, work, 8), 1
            vector = (
                self._vector(index, min(size, work if self.stepped else max(work, 16 // held)))
                if at == 0 or self._is_fast(index)
                else 1
            )
            size = max(size, vector)
            threads = max(min(threads, size // vector), 1)
            if index not in self.grid and at == 0 and any(self._spare(other) > 1 for other in indices[1:]):
                threads = min(threads, max(size // work, 8))  # a short row crosses few threads, and others follow it
            if index in self.scanned and not self._is_fast(index):
                vector = size // threads  # consecutive points make one scan across threads enough
            self.tiles[index] = Tile(size // threads // vector, threads, vector, stride if threads > 1 else 1)

    def _spare(self, index: Index) -> int:
        """How large a grid index's tile can be while there still is a block for each multiprocessor."""
        blocks = math.prod(-(-self.context.length(i) // self.tiles.get(i, Tile()).size) for i in self.grid)
        threads = math.prod(tile.threads for tile in self.tiles.values())
        return max(power_below(blocks / self.context.target.card.multiprocessors), WARP // threads, 1)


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
