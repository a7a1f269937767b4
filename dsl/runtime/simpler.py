"""Schedules that give up a little speed, where it does not count, for much less printed code."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dslc.plan import Plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import WARP
from dslc.plan.ir import Stage
from dslc.plan.schedule import LaunchSchedule, Shape
from dslc.program.expr import Reduce, Scan
from dslc.program.ir import nodes_in, reads_in
from dslc.runtime.restating import with_launches

_MOST_HELD = 8  # elements in a thread of the one warp
_UNNOTICED_SLOWDOWN = 1.01
PASTED_SLOWDOWN = 1.03
_GENERAL_SLOWDOWN = 2.0


def with_single_warps(arguments: ArgumentClass, planned: Plan) -> Plan:
    """A launch of one block that scans a few integers takes one warp, and so needs no trades between warps."""
    return _replanned(arguments, planned, _in_one_warp, _UNNOTICED_SLOWDOWN)


def with_single_points(arguments: ArgumentClass, planned: Plan) -> Plan:
    """For a general variant: a thread takes one point of a window, in place of copies that are each printed."""
    return _replanned(arguments, planned, _one_point_a_thread, _GENERAL_SLOWDOWN)


def with_one_outer_value(arguments: ArgumentClass, planned: Plan) -> Plan:
    """Of three or more indices, a block takes one value of the outermost. What hangs on it alone is then a scalar."""
    changes = (partial(_without_outer_tile, keeps_threads=keeps) for keeps in (False, True))
    plans = [_replanned(arguments, planned, change, PASTED_SLOWDOWN) for change in changes]
    return min((each for each in plans if each is not planned), key=lambda each: each.microseconds, default=planned)


def _replanned(
    arguments: ArgumentClass, planned: Plan, change: Callable[[Stage], LaunchSchedule], most_slowdown: float
) -> Plan:
    simpler = with_launches(planned, arguments, tuple(map(change, planned.stages)))
    return simpler if simpler and simpler.microseconds <= planned.microseconds * most_slowdown else planned


def _combinations(stage: Stage) -> list[Reduce | Scan]:
    return [node for node in nodes_in(*stage.group.statements) if isinstance(node, Reduce | Scan)]


def _in_one_warp(stage: Stage) -> LaunchSchedule:
    """Floats keep their tiles, on which the order of a sum depends."""
    launch, nodes = stage.schedule, _combinations(stage)
    scans_integers = any(isinstance(node, Scan) for node in nodes) and not any(node.dtype.is_float for node in nodes)
    are_small = all(
        tile.resident and tile.stride == 1 and tile.threads >= WARP and tile.size <= WARP * _MOST_HELD
        for tile in stage.tiles.values()
    )
    if stage.group.grid or stage.group.link or not (scans_integers and are_small):
        return launch
    return replace(launch, tiles=tuple((name, _over_a_warp(shape)) for name, shape in launch.tiles or ()))


def _over_a_warp(shape: Shape) -> Shape:
    """A thread that had a run of neighbours gets a longer one."""
    held = shape.size // WARP
    return Shape(1, WARP, held) if shape.vector > 1 else Shape(held, WARP, 1)


def _one_point_a_thread(stage: Stage) -> LaunchSchedule:
    launch, reads = stage.schedule, Counter(read.tensor for read in reads_in(*stage.group.statements))
    is_window = max(reads.values(), default=0) > math.prod(count for _, count in launch.copies or ())
    if not (launch.copies and is_window) or _combinations(stage) or stage.group.link:
        return launch
    indices = {f"{index}_piece": index for index, _ in launch.copies}
    tiles = ((indices.get(name, name), Shape(threads=shape.threads)) for name, shape in launch.tiles or ())
    return replace(launch, copies=(), tiles=tuple(tiles))


def _without_outer_tile(stage: Stage, *, keeps_threads: bool) -> LaunchSchedule:
    """With `keeps_threads`, the next index takes them in place of registers."""
    launch, tiles = stage.schedule, dict(stage.schedule.tiles or ())
    tiled = [name for name in launch.grid or () if tiles.get(name, Shape()).size > 1]
    if len(tiled) < 2 or sum(shape.size > 1 for shape in tiles.values()) < 3 or stage.group.link:
        return launch
    outer, inner = (tiles[name] for name in tiled[:2])
    if outer.size > 2 or (keeps_threads and inner.registers % outer.threads):
        return launch
    moved = outer.threads if keeps_threads else 1
    tiles |= {tiled[0]: Shape(), tiled[1]: Shape(inner.registers // moved, inner.threads * moved, inner.vector)}
    return replace(launch, tiles=tuple(tiles.items()))
