"""Restates a plan for a backend that prints whole tiles where it can. Each thread keeps its elements and accesses."""

import math
from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial

from dslc.backends.base import Backend
from dslc.lower.pipeline import Pipeline
from dslc.plan import Plan, plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import WARP
from dslc.plan.ir import Stage
from dslc.plan.schedule import LaunchSchedule, ScheduleError, Shape
from dslc.program.expr import Const, Expr, Index, Op, Scan, walk
from dslc.program.ir import nodes_in, reads_in


def lowered_plainly(
    planned: Plan, arguments: ArgumentClass, backend: Backend, lower: Callable[[Plan], Pipeline]
) -> Pipeline:
    """`lower` gets the restated plan, and then `planned` unless each restated launch came out with views."""
    if backend.against_views and (restated := _restated(planned, arguments)):
        pipeline, pairs = lower(restated), zip(planned.stages, restated.stages, strict=True)
        changed = (old.schedule != new.schedule for old, new in pairs)
        if all(launch.kernel.views for launch, is_new in zip(pipeline.launches, changed, strict=True) if is_new):
            return pipeline
    return lower(planned)


def _restated(planned: Plan, arguments: ArgumentClass) -> Plan | None:
    """Its stages keep their forecasts. The cost model does not know that a vector's lanes share their work."""
    launches = tuple(_filling_a_warp(_with_vector_for_copies(stage)) for stage in planned.stages)
    if launches == tuple(stage.schedule for stage in planned.stages) or len(planned.launches) < len(launches):
        return None
    target = replace(planned.context.target, schedule=replace(planned.schedule, launches=launches))
    try:
        restated = plan(planned.context.program, arguments, target)
    except ScheduleError:
        return None
    if len(restated.launches) != len(launches):
        return None
    pairs = list(zip(planned.stages, restated.stages, strict=True))
    if not all(_has_same_accesses(old, new) for old, new in pairs if old.schedule.copies != new.schedule.copies):
        return None
    return replace(restated, stages=tuple(replace(new, forecast=old.forecast) for old, new in pairs))


def _with_vector_for_copies(stage: Stage) -> LaunchSchedule:
    launch = stage.schedule
    if len(launch.copies or ()) != 1 or any(isinstance(node, Scan) for node in nodes_in(*stage.group.statements)):
        return launch
    [(index, count)], tiles = launch.copies or (), dict(launch.tiles or ())
    if index in tiles or tiles.get(pieces := f"{index}_piece", Shape(vector=count)).vector > 1:
        return launch
    vector = index, tiles[pieces]._replace(vector=count)
    return replace(launch, copies=(), tiles=tuple(vector if tile[0] == pieces else tile for tile in tiles.items()))


def _has_same_accesses(copied: Stage, folded: Stage) -> bool:
    """Not if the copies line up shifted or interleaved elements. Lanes that read one element share the load."""
    [(name, count)], repeats = copied.schedule.copies or (), 0
    lanes = {index for index, tile in folded.tiles.items() if index.name == name and tile.vector == count}
    is_alike = partial(_is_alike_in_runs, indices=lanes, count=count)
    for read in reads_in(*folded.group.statements):
        if not lanes.isdisjoint(read.free) and lanes.isdisjoint(walk(*read.subscripts, stop=is_alike)):
            held = math.prod(folded.tiles[index].registers * folded.tiles[index].vector for index in read.free)
            repeats += held - held // count
    return folded.forecast.for_class().accesses - repeats <= copied.forecast.for_class().accesses


def _is_alike_in_runs(value: Expr, indices: Container[Expr], count: int) -> bool:
    match value:
        case Op(name="floordiv", args=(Index(start=Const(value=0)) as index, Const(value=int(divisor)))):
            return index in indices and divisor % count == 0
    return False


def _filling_a_warp(launch: LaunchSchedule) -> LaunchSchedule:
    """The threads that a small tile leaves over get positions beyond its range, in place of copies."""
    threads = math.prod(shape.threads for _, shape in launch.tiles or ())
    if len(launch.tiles or ()) != 1 or threads >= WARP:
        return launch
    return replace(launch, tiles=tuple((name, shape._replace(threads=WARP)) for name, shape in launch.tiles or ()))
