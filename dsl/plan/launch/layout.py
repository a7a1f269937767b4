"""The legal tiles of a launch: from a Shape for each index to the threads that hold its values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

from dslc.plan.analysis.accesses import power_above
from dslc.plan.classes import SMALL_BATCH
from dslc.plan.cost.cards import LINE, MOST_THREADS, PORTABLE_CLUSTER, WARP
from dslc.plan.ir import Tile
from dslc.plan.launch.clusters import why_no_cluster
from dslc.plan.launch.survey import Survey
from dslc.plan.rewrite.split import whole_name
from dslc.plan.schedule import ScheduleError, Shape
from dslc.program.bounds import is_rectangular
from dslc.program.expr import Index
from dslc.program.poly import extent

Shapes = tuple[Shape, ...]  # for `Survey.indices`
_MOST_HELD = 256  # points of a thread, which has no more registers than that
_CLUSTER_STARTS = ((256, 32), (256, 64), (512, 32), (512, 64))  # the threads of a block, and the points of each


@dataclass(frozen=True)
class Layout:
    shapes: Shapes
    order: tuple[int, ...]  # neighbouring threads differ in the first of these indices
    tiles: tuple[Tile, ...]
    threads: int  # of one block
    looped: frozenset[Index]
    cluster: int = 1
    loads_ahead: bool = False


def _worth_covering(longest: int | None, must_fit: bool) -> int:
    """A range's bound, if tiles should reach that and not only its likely length."""
    return longest if longest and (must_fit or longest <= SMALL_BATCH) else 1


class Layouts:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        context, indices = survey.context, survey.indices
        self._own_layout = context.target.features.own_layout
        self._most_points = 2 * context.target.card.block_points
        self._longest = [context.longest(index) for index in indices]
        self._least = [max(survey.partners.get(index, 1), survey.held.get(index, 1)) for index in indices]
        self._spans = [
            power_above(max(context.length(index), least, _worth_covering(longest, index in survey.whole)))
            for index, longest, least in zip(indices, self._longest, self._least, strict=True)
        ]
        self._trees = [min(survey.paired.get(index, [math.inf])) for index in indices]
        self._spans = [int(min(pair)) for pair in zip(self._spans, self._trees, strict=True)]
        self._nests = [[number for number, index in enumerate(indices) if index in nest] for nest in survey.nests]
        self._mates = [
            {mate for nest in self._nests if number in nest for mate in nest} for number in range(len(indices))
        ]
        self._inner = [index not in survey.grid for index in indices]
        self._free = [index not in survey.serial for index in indices]
        self._vectors = [survey.vectors.get(index, 1) for index in indices]
        self._accesses_in_line = LINE // context.target.access_bytes
        # A thread that holds neighbouring points of a scan trades only their total.
        self._may_vector = [index in {*survey.vectors, *survey.scanned, *survey.paired} for index in indices]

    def orders(self) -> list[tuple[int, ...]]:
        """Threads go first to the fast indices of the largest nest, then to its inner ones, then to its grid."""
        indices = self.survey.indices
        fast = [number for number, index in enumerate(indices) if self.survey.is_fast(index)]

        def priority(number: int) -> tuple[bool, bool, int]:
            return number not in fast, number not in fast and not self._inner[number], -number

        order = list(dict.fromkeys(number for nest in self._nests for number in sorted(nest, key=priority)))
        order += [number for number in range(len(indices)) if number not in order]
        turned = len(order) > 1 and order[1] in fast and order[1] in self._mates[order[0]]
        return [tuple(order), (order[1], order[0], *order[2:])] if turned else [tuple(order)]

    def laid_out(self, shapes: Shapes, order: tuple[int, ...], cluster: int = 1) -> Layout | str:
        """The layout, or why there is none."""
        for index, shape, least in zip(self.survey.indices, shapes, self._least, strict=True):
            if shape.size < least:
                why = "are overwritten once all are read" if index in self.survey.held else "exchange theirs"
                return f"a tile must hold {least} values of {self.survey.labels[index]}, which {why}"
        for index, shape, tree in zip(self.survey.indices, shapes, self._trees, strict=True):
            if shape.size > tree:
                return f"a tile may hold only {tree} values of {self.survey.labels[index]}, whose order is fixed"
        placed = self._strides(shapes, order)
        threads = max([WARP, *(shape.threads * stride for shape, stride in zip(shapes, placed, strict=True))])
        if cluster > 1 and (reason := why_no_cluster(self.survey, shapes, placed, cluster)):
            return reason
        if (threads := threads // cluster) > MOST_THREADS:
            return f"its tiles need {threads} threads, and a block has at most {MOST_THREADS}"
        if self._own_layout:
            shapes = self._as_the_backend_has_them(shapes, order, threads)
            placed = self._strides(shapes, order)
            if any(shape.threads * stride > threads for shape, stride in zip(shapes, placed, strict=True)):
                return f"the backend cannot lay these tiles out on {threads} threads"
        for nest in self._nests:
            if (held := prod([shapes[n].registers * shapes[n].vector for n in nest])) > _MOST_HELD:
                return f"a thread would hold {held} points, and at most {_MOST_HELD} fit its registers"
            if (points := prod([shapes[n].size for n in nest])) > self._most_points * cluster:
                return (
                    f"a block would hold {points // cluster} points, and at most {self._most_points} fit its registers"
                )
        tiles, looped = [], []
        for index, shape, stride, longest in zip(self.survey.indices, shapes, placed, self._longest, strict=True):
            registers, inner = shape.registers, index not in self.survey.grid
            fits = longest is not None and longest <= shape.size
            in_pairs = index in self.survey.partners or index in self.survey.paired
            if fits and longest and inner and not (self._own_layout or in_pairs):
                registers = -(-longest // (shape.threads * shape.vector))
            elif inner and not fits:
                if index in self.survey.whole:
                    return f"{self.survey.labels[index]} must fit one tile, since no loop can carry its scans' states"
                looped.append(index)
            tiles.append(Tile(registers, shape.threads, shape.vector, stride))
        return Layout(shapes, order, tuple(tiles), threads, frozenset(looped), cluster)

    def _strides(self, shapes: Shapes, order: Sequence[int]) -> list[int]:
        """Each index takes the lowest bits of the thread's number that those it varies with have left."""
        strides, bits = [1] * len(shapes), [0] * len(shapes)
        for number in order:
            if (threads := shapes[number].threads) > 1:
                used = 0
                for mate in self._mates[number]:
                    used |= bits[mate]
                while used & (threads - 1) * strides[number]:
                    strides[number] *= 2
                bits[number] = (threads - 1) * strides[number]
        return strides

    def _as_the_backend_has_them(self, shapes: Shapes, order: Sequence[int], threads: int) -> Shapes:
        """With a layout of its own, it takes the widest vector, and then threads in order."""
        done: dict[int, Shape] = {}
        for number in order:
            size = shapes[number].size
            nest = next((nest for nest in self._nests if number in nest), [number])
            before = [done[mate] for mate in nest if mate in done]
            share = max(prod([shapes[mate].size for mate in nest]) // threads, 1)
            vector = min(self._vectors[number], size, share) if all(shape.size == 1 for shape in before) else 1
            taken = max(
                prod([done[mate].threads for mate in each if mate in done])
                for each in [nest, *self._nests]
                if number in each
            )
            own = min(max(threads // taken, 1), size // vector)
            done[number] = Shape(size // vector // own, own, vector)
        return tuple(done[number] for number in range(len(shapes)))

    def starts(self, order: tuple[int, ...]) -> Iterator[Shapes]:
        """A few very different ways to fill a block, from which the search goes on."""
        for threads, work, lead in ((128, 4, 1024), (128, 16, 1024), (256, 32, 1024), (128, 16, 8), (64, 1, 1024)):
            yield self._filled(order, threads, work, lead, whole_rows=False)
        if any(inner and free for inner, free in zip(self._inner, self._free, strict=True)):
            for threads, lead in ((128, 1024), (512, 1024), (256, 16)):
                yield self._filled(order, threads, 8, lead, whole_rows=True)
            yield self._filled(order, 128, 32, 32, whole_rows=False)
            # With more threads and narrower vectors, a row that is no power of two needs less padding.
            whole = self._filled(order, 256, 8, 1024, whole_rows=True)
            if (wide := whole[order[0]]).vector > 4:
                narrow = Shape(wide.registers * wide.vector // 4, wide.threads, 4)
                yield tuple(narrow if number == order[0] else shape for number, shape in enumerate(whole))
        indices = self.survey.indices
        if along := [n for n in order[1:] if indices[n] in self.survey.scanned and self._free[n]]:
            # Down columns, a block takes one cache line of each row, and each thread a few rows in turn.
            for lead, vector in ((8, 4), (16, 2)):
                shapes = list(self._filled(order, 16 * lead, 1, lead, whole_rows=False))
                shapes[along[0]] = shapes[along[0]]._replace(vector=min(vector, self._spans[along[0]]))
                yield tuple(shapes)

    def cluster_starts(self, order: tuple[int, ...]) -> Iterator[tuple[Shapes, int]]:
        """With each its cluster: some that hold long rows whole, and one that only spreads them over more blocks."""
        target, indices = self.survey.context.target, self.survey.indices
        inner = [[n for n in nest if indices[n] in self.survey.clustered] for nest in self._nests]
        points = max((prod([self._spans[n] for n in nest]) for nest in inner), default=1)
        for threads, work in _CLUSTER_STARTS:
            if 1 < (cluster := points // (threads * work)) <= target.cluster:
                yield self._filled(order, threads * cluster, work, threads * cluster, whole_rows=True), cluster
        if points > target.card.block_points and (cluster := min(target.cluster, PORTABLE_CLUSTER)) > 1:
            yield self._filled(order, 256 * cluster, 16, 256 * cluster, whole_rows=False), cluster

    def _filled(self, order: Sequence[int], threads: int, work: int, lead: int, *, whole_rows: bool) -> Shapes:
        shapes = [Shape()] * len(self._spans)
        for position, number in enumerate(order):
            if not self._free[number]:
                continue
            nests = [nest for nest in self._nests if number in nest] or [[number]]
            spare_threads = max(threads // max(prod([shapes[n].threads for n in nest]) for nest in nests), 1)
            held = max(prod([shapes[n].registers * shapes[n].vector for n in nest]) for nest in nests)
            span, index = self._spans[number], self.survey.indices[number]
            vector = min(self._vectors[number], span) if self.survey.is_fast(index) else 1
            own = min(spare_threads, span // vector, threads if position else lead)
            registers = span // vector // own
            later_inner = not self._inner[number] and any(self._inner[n] and self._free[n] for n in order[position:])
            if not (index in self.survey.whole or (whole_rows and self._inner[number] and is_rectangular(index))):
                registers = min(registers, 1 if later_inner else max(work // held // vector, 1))
            shapes[number] = Shape(max(registers, self._least[number] // own // vector), own, vector)
        return tuple(shapes)

    def lean(self, order: Sequence[int]) -> Shapes:
        """A start with one point for each thread."""
        shapes = self._filled(order, 128, 1, WARP, whole_rows=False)
        return tuple(shape._replace(vector=1) for shape in shapes)

    def smallest(self) -> Shapes:
        """Shapes that are always legal."""
        shapes: list[Shape] = []
        for index, span, least, mates in zip(self.survey.indices, self._spans, self._least, self._mates, strict=True):
            taken = prod([shape.threads for number, shape in enumerate(shapes) if number in mates])
            size = span if index in self.survey.whole else least
            threads = min(size if index in self.survey.scanned else least, max(MOST_THREADS // taken, 1))
            shapes.append(Shape(size // threads, threads))
        return tuple(shapes)

    def neighbours(self, shapes: Shapes) -> Iterator[Shapes]:
        """The shapes with one number doubled or halved, or both at once."""
        slots = [
            (number, slot)
            for number in range(len(shapes))
            for slot in range(3)
            if self._free[number] and self._spans[number] > 1 and (slot < 2 or self._may_vector[number])
        ]
        halvable = [(number, slot) for number, slot in slots if shapes[number][slot] > 1]
        for halved, doubled in product([None, *halvable], [None, *slots]):
            if halved == doubled or (halved and doubled and doubled[0] not in self._mates[halved[0]]):
                continue
            moved = list(shapes)
            for place, factor in ((halved, 0.5), (doubled, 2)):
                if place:
                    numbers = list(moved[place[0]])
                    numbers[place[1]] = int(numbers[place[1]] * factor)
                    moved[place[0]] = Shape(*numbers)
            if not doubled or self._is_useful(moved[doubled[0]], doubled[0]):
                yield tuple(moved)

    def _is_useful(self, shape: Shape, number: int) -> bool:
        """With a cache line for each thread, a warp's access would take a cycle for each of its lanes."""
        takes_line = self._vectors[number] > 1 and shape.vector >= self._vectors[number] * self._accesses_in_line
        return shape.size <= self._spans[number] and not takes_line

    def pinned(self, tiles: Sequence[tuple[str, Shape]], cluster: int = 1) -> Layout:
        """An index that the schedule does not name takes one value at a time."""
        survey = self.survey
        numbers = {survey.labels[index]: number for number, index in enumerate(survey.indices)}
        shapes = [Shape()] * len(numbers)
        for label, shape in tiles:
            if label not in numbers:
                raise ScheduleError(f"it has no index {label}, only {', '.join(numbers) or 'none'}")
            if any(count < 1 or count.bit_count() != 1 for count in shape):
                raise ScheduleError(f"the registers, threads and vector of {label} must be powers of two")
            if shape.size > 1 and (reason := survey.serial.get(survey.indices[numbers[label]])):
                raise ScheduleError(f"{label} must take one value at a time, since {reason}")
            shapes[numbers[label]] = shape
        order = tuple(dict.fromkeys([*(numbers[label] for label, _ in tiles), *self.orders()[0]]))
        layout = self.laid_out(tuple(shapes), order, cluster)
        if isinstance(layout, str):
            raise ScheduleError(layout)
        return layout

    def resembling(self, tiles: Sequence[tuple[str, Shape]]) -> tuple[Shapes, tuple[int, ...]]:
        """Shapes and their order, after the tiles of this launch with other copies. They need not be legal."""
        given = {whole_name(label): shape for label, shape in tiles}
        names = [whole_name(self.survey.labels[index]) for index in self.survey.indices]
        shapes = (given.get(name, Shape()) if free else Shape() for name, free in zip(names, self._free, strict=True))
        places = {name: place for place, name in enumerate(given)}
        order = sorted(self.orders()[0], key=lambda number: places.get(names[number], len(places)))
        pairs = zip(shapes, self._vectors, strict=True)
        return tuple(shape._replace(vector=min(shape.vector, widest)) for shape, widest in pairs), tuple(order)

    def named(self, layout: Layout) -> tuple[tuple[str, Shape], ...]:
        """The reverse of `pinned`."""
        return tuple((self.survey.labels[self.survey.indices[n]], layout.shapes[n]) for n in layout.order)

    def settled(self, layout: Layout) -> dict[Index, Tile]:
        """The tiles, with what is known of how each covers its range. It notes what that assumes."""
        pairs = zip(self.survey.indices, layout.tiles, strict=True)
        return {index: self._settled(index, tile) for index, tile in pairs}

    def _settled(self, index: Index, tile: Tile) -> Tile:
        survey = self.survey
        context, length = survey.context, extent(index)
        longest = context.longest(index)
        # For the grid a block number costs next to nothing, and keeps the code right for any size.
        numbered = index in survey.grid and context.intervals(length)[1] > tile.size
        if longest is None or longest > tile.size or numbered:
            if longest and longest <= max(survey.paired.get(index, [0])):
                context.assume(length, power_above(longest))  # a loop holds a total for each level
            multiple = context.facts.multiple(length)
            peeled = index == survey.peelable and multiple % tile.vector > 0
            return replace(tile, full=multiple % tile.size == 0, peeled=peeled)
        full = context.equals(length, tile.size)
        if not full:
            context.assume(length, tile.size)
        return replace(tile, resident=True, full=full)

    def is_flat(self, layout: Layout) -> bool:
        """Whether a backend with its own layout has no vector to tell it which of several axes is the fastest."""
        survey = self.survey
        tiled = [index for index, tile in zip(survey.indices, layout.tiles, strict=True) if tile.size > 1]
        plain = not any(self._inner) and not any(statement.accumulate for statement in survey.group.statements)
        unguided = all(tile.vector == 1 for tile in layout.tiles) and sum(map(survey.is_fast, tiled)) < 2
        return self._own_layout and len(tiled) > 1 and plain and unguided and not survey.partners
