"""Finds good tiles for one form of a launch: from the best of a few starts, it goes downhill."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import prod

from dslc.errors import CompileError, Diagnostic, Error
from dslc.plan.context import Context
from dslc.plan.cost.counts import Counts, count
from dslc.plan.cost.profile import Profile
from dslc.plan.cost.timing import pressure
from dslc.plan.ir import Bins, Group
from dslc.plan.launch.layout import Layout, Layouts, Shapes
from dslc.plan.launch.survey import Survey
from dslc.plan.schedule import LaunchSchedule, ScheduleError, Shape
from dslc.plan.search.judge import Judge
from dslc.program.expr import Tensor

_LEAST_GAIN = 0.997  # of a step
_ENOUGH_GAINS = 3
_CLOSE_START = 1.1  # times the best score so far
_NEAR = 1.004  # times what memory alone would take


@dataclass(frozen=True)
class Tiling:
    score: float
    counts: Counts
    layout: Layout


class TileSearch:
    def __init__(
        self, group: Group, tables: Mapping[Tensor, Bins], pinned: LaunchSchedule, context: Context, judge: Judge
    ) -> None:
        self.group, self.tables, self._pinned, self._judge = group, tables, pinned, judge
        survey = Survey(group, context, tuple(tables.values()))
        self.layouts, self.profile = Layouts(survey), Profile(survey)
        self._seen: set[tuple[Shapes, tuple[int, ...], bool, int]] = set()
        self.tried: dict[Layout, Tiling] = {}
        if pinned.cluster is not None and (pinned.tiles is None or pinned.cluster < 1):
            raise ScheduleError("a cluster has 1 or more blocks, and needs the tiles that they divide")
        if pinned.tiles is not None:
            for loads_ahead in (False, True):
                self._weigh(self.layouts.pinned(pinned.tiles, pinned.cluster or 1), loads_ahead)
            return
        orders = self.layouts.orders()
        for order in orders:
            for shapes in self.layouts.starts(order):
                if (start := self._try(shapes, order)) and start.layout.looped and survey.scanned:
                    self._try(shapes, order, loads_ahead=True)
        for shapes, cluster in self.layouts.cluster_starts(orders[0]):
            self._try(shapes, orders[0], cluster=cluster)
        if self.tried and pressure(self.best.counts, context.target.card, context.target.constants) > 1:
            for order in orders:  # so long a body leaves no registers for vectors
                self._try(self.layouts.lean(order), order)
        if self.tried and self.best.counts.unfilled > self.best.counts.written:
            # Stores that can be no vectors want neighbouring points in neighbouring threads, which no small step shows.
            shapes = tuple(Shape(each.registers * each.vector, each.threads) for each in self.best.layout.shapes)
            self._try(shapes, self.best.layout.order)
        if not self.tried:
            if isinstance(reason := self.layouts.laid_out(self.layouts.smallest(), orders[0]), str):
                raise _without_tiles(group, pinned, reason)
            self._try(self.layouts.smallest(), orders[0])
        if looped := [tiling for tiling in self.tried.values() if tiling.layout.looped]:
            layout = min(looped, key=lambda tiling: tiling.score).layout
            self._try(layout.shapes, layout.order, loads_ahead=True, cluster=layout.cluster)
        self._starts = sorted(self.tried.values(), key=lambda tiling: tiling.score)

    @property
    def best(self) -> Tiling:
        return min(self.tried.values(), key=lambda tiling: tiling.score)

    @property
    def least(self) -> float:
        """What memory alone would take."""
        counts = self.best.counts
        return self._judge.least(counts.read, counts.written)

    def start_like(self, other: "TileSearch") -> None:
        """Adds starts with the threads that were best for another form, and with its points or fewer."""
        layout = other.best.layout
        shapes, order = self.layouts.resembling(other.layouts.named(layout))
        for start in (shapes, tuple(shape._replace(registers=1) for shape in shapes)):
            self._try(start, order, layout.loads_ahead, layout.cluster)
        self._starts = sorted(self.tried.values(), key=lambda tiling: tiling.score)

    def descend(self, starts: int) -> None:
        """Improves on so many of the best starts, and on those that are nearly as good."""
        if self._pinned.tiles is not None:
            return
        # Tiles that loop and tiles that do not are too far apart for small steps.
        kinds = {(start.layout.looped, start.layout.cluster > 1): start for start in reversed(self._starts)}
        for rank, start in enumerate(sorted(kinds.values(), key=lambda tiling: tiling.score)):
            if rank >= starts and start.score > self.best.score * _CLOSE_START:
                break
            current: Tiling | None = start
            while current and not self._judge.is_near(self.best.score, self.least, _NEAR):
                current = self._step(current)

    def _step(self, current: Tiling) -> Tiling | None:
        """The best of the first few neighbours that gain."""
        shapes, order, ahead = current.layout.shapes, current.layout.order, current.layout.loads_ahead
        cluster = current.layout.cluster
        sizes = [cluster, cluster * 2, cluster // 2] if cluster > 1 else [1]
        moves = (
            (moved, ahead, size)
            for moved in chain([shapes], self.layouts.neighbours(shapes))
            for size in sizes
            # A cluster changes alone, or with the number of threads.
            if size == cluster or moved == shapes or _threads(moved) * cluster == _threads(shapes) * size
        )
        tries = chain([(shapes, not ahead, cluster)], moves)
        found = (self._try(moved, order, loads_ahead, size) for moved, loads_ahead, size in tries)
        gains = (tiling for tiling in found if tiling and tiling.score < current.score * _LEAST_GAIN)
        return min(islice(gains, _ENOUGH_GAINS), key=lambda tiling: tiling.score, default=None)

    def _try(
        self, shapes: Shapes, order: tuple[int, ...], loads_ahead: bool = False, cluster: int = 1
    ) -> Tiling | None:
        """None if it is illegal, or was tried before."""
        if (shapes, order, loads_ahead, cluster) in self._seen:
            return None
        self._seen.add((shapes, order, loads_ahead, cluster))
        layout = self.layouts.laid_out(shapes, order, cluster)
        return None if isinstance(layout, str) else self._weigh(layout, loads_ahead)

    def _weigh(self, layout: Layout, loads_ahead: bool) -> Tiling | None:
        if self._pinned.loads_ahead is not None:
            loads_ahead = self._pinned.loads_ahead
        if loads_ahead and layout.looped and self.profile.context.target.fuse:
            layout = replace(layout, loads_ahead=True)
        if layout in self.tried:
            return None
        counts = count(self.profile, layout, self.tables)
        self._judge.effort += 6 + 4 * sum(len(loop.streams) for loop in self.profile.loops(layout.looped))
        return self.tried.setdefault(layout, Tiling(self._judge.score(counts), counts, layout))


def _without_tiles(group: Group, pinned: LaunchSchedule, reason: str) -> Error:
    if pinned != LaunchSchedule():
        return ScheduleError(f"it has no legal tiles: {reason}")
    message = f"the launch of this statement has no legal tiles: {reason}"
    hint = "this is a limit of the planner; compute a part of the statement in another kernel"
    return CompileError([Diagnostic(group.statements[-1].span, message, hint)])


def _threads(shapes: Shapes) -> int:
    return prod([shape.threads for shape in shapes])
