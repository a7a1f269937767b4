"""Turns a Tuning, which is relative to the planner's choice, into a schedule."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.plan.ir import Plan, Stage
from dslc.plan.launch.layout import Layouts
from dslc.plan.schedule import LaunchSchedule, Schedule, ScheduleError, Shape
from dslc.plan.target import Tuning

Tiles = tuple[tuple[str, Shape], ...]


def nudged(plan: Plan, tuning: Tuning) -> Schedule:
    """The plan's schedule, with each nudge applied to each launch where it is legal."""
    return replace(plan.schedule, launches=tuple(_launch(stage, tuning) for stage in plan.stages))


def _launch(stage: Stage, tuning: Tuning) -> LaunchSchedule:
    layouts, tiles = Layouts(stage.forecast.survey), stage.schedule.tiles or ()
    for factor, steps in (("vector", tuning.vector), ("threads", tuning.threads), ("registers", tuning.work)):
        for _ in range(abs(steps)):
            options = _doubled(tiles, factor) if steps > 0 else _halved(tiles, factor)
            tiles = next((option for option in options if _is_legal(option, stage.cluster, layouts)), tiles)
    return replace(stage.schedule, tiles=tiles, loads_ahead=stage.loads_ahead != tuning.swap_loads_ahead)


def _doubled(tiles: Tiles, factor: str) -> Sequence[Tiles]:
    """One option for each index, starting with those that have the most of this factor."""
    positions = sorted(range(len(tiles)), key=lambda at: -getattr(tiles[at][1], factor))
    return [_scaled(tiles, at, factor, 2) for at in positions]


def _halved(tiles: Tiles, factor: str) -> Sequence[Tiles]:
    return [_scaled(tiles, at, factor, 0.5) for at, (_, shape) in enumerate(tiles) if getattr(shape, factor) > 1]


def _scaled(tiles: Tiles, at: int, factor: str, scale: float) -> Tiles:
    label, shape = tiles[at]
    return (*tiles[:at], (label, shape._replace(**{factor: int(getattr(shape, factor) * scale)})), *tiles[at + 1 :])


def _is_legal(tiles: Tiles, cluster: int, layouts: Layouts) -> bool:
    try:
        layouts.pinned(tiles, cluster)
    except ScheduleError:
        return False
    return True
