"""Finds good tiles for one form of a launch: from the best of a few starts, it goes downhill."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dslc.plan.context import Context
from dslc.plan.cost.counts import Counts, count
from dslc.plan.cost.profile import Profile
from dslc.plan.ir import Group
from dslc.plan.launch.layout import Layout, Layouts, Shapes
from dslc.plan.launch.survey import Survey
from dslc.plan.schedule import LaunchSchedule
from dslc.plan.search.judge import Judge
from dslc.program.expr import Tensor

_LEAST_GAIN = 0.998  # of a step


@dataclass(frozen=True)
class Tiling:
    score: float
    counts: Counts
    layout: Layout


class TileSearch:
    def __init__(
        self, group: Group, tables: Mapping[Tensor, int], pinned: LaunchSchedule, context: Context, judge: Judge
    ) -> None:
        self.group, self.tables, self._pinned, self._judge = group, tables, pinned, judge
        survey = Survey(group, context, persistent=bool(tables))
        self.layouts, self.profile = Layouts(survey), Profile(survey)
        self._seen: set[tuple[Shapes, tuple[int, ...]]] = set()
        self.tried: dict[Layout, Tiling] = {}
        if pinned.tiles is not None:
            self._weigh(self.layouts.pinned(pinned.tiles))
            return
        orders = self.layouts.orders()
        for order in orders:
            for shapes in self.layouts.starts(order):
                self._try(shapes, order)
        if not self.tried:
            self._try(self.layouts.smallest(), orders[0])
        self._starts = sorted(self.tried.values(), key=lambda tiling: tiling.score)

    @property
    def best(self) -> Tiling:
        return min(self.tried.values(), key=lambda tiling: tiling.score)

    def descend(self, starts: int) -> None:
        """Improves on so many of the best starts."""
        best = self.best
        if self._pinned.tiles is not None or self._judge.is_near_best(best.score, 0):
            return
        # Tiles that loop and tiles that do not are too far apart for small steps.
        kinds = {start.layout.looped: start for start in reversed(self._starts)}
        for current in sorted(kinds.values(), key=lambda tiling: tiling.score)[:starts]:
            while True:
                shapes, order = current.layout.shapes, current.layout.order
                found = [tiling for moved in self.layouts.neighbours(shapes) for tiling in self._try(moved, order)]
                step = min(found, key=lambda tiling: tiling.score, default=current)
                if step.score > current.score * _LEAST_GAIN:
                    break
                current = step

    def _try(self, shapes: Shapes, order: tuple[int, ...]) -> list[Tiling]:
        if (shapes, order) in self._seen:
            return []
        self._seen.add((shapes, order))
        layout = self.layouts.laid_out(shapes, order)
        return [] if isinstance(layout, str) else self._weigh(layout)

    def _weigh(self, layout: Layout) -> list[Tiling]:
        ahead = self._pinned.loads_ahead
        may_load_ahead = bool(layout.looped) and self.profile.context.target.fuse
        found = []
        for loads_ahead in (False, True)[: 1 + may_load_ahead] if ahead is None else (ahead,):
            variant = replace(layout, loads_ahead=loads_ahead)
            if variant not in self.tried:
                counts = count(self.profile, variant, self.tables)
                found.append(self.tried.setdefault(variant, Tiling(self._judge.score(counts), counts, variant)))
                self._judge.effort += 4 + 3 * sum(len(loop.streams) for loop in self.profile.loops(layout.looped))
        return found
