"""Restates a plan for a backend that prints whole tiles where it can. Each thread keeps its elements and accesses."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from dslc.backends.base import Backend
from dslc.lower.pipeline import Pipeline
from dslc.plan import Plan, plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import WARP
from dslc.plan.ir import Stage
from dslc.plan.schedule import LaunchSchedule, ScheduleError, Shape
from dslc.program.expr import Const, Expr, Index, Op, Read, Scan
from dslc.program.ir import nodes_in
from dslc.program.poly import poly


def lowered_plainly(
    planned: Plan, arguments: ArgumentClass, backend: Backend, lower: Callable[[Plan], Pipeline]
) -> Pipeline:
    """The restated plan is taken if each launch that changed has views, and the kernels are shorter."""
    pipeline = lower(planned)
    if not (backend.against_views and (restated := _restated(planned, arguments))):
        return pipeline
    plain, pairs = lower(restated), zip(planned.stages, restated.stages, strict=True)
    changed = (old.schedule != new.schedule for old, new in pairs)
    if not all(launch.kernel.views for launch, is_new in zip(plain.launches, changed, strict=True) if is_new):
        return pipeline
    return min(pipeline, plain, key=partial(printed_length, backend=backend))


def printed_length(pipeline: Pipeline, backend: Backend) -> int:
    return sum(len(str(backend.source(launch.kernel))) for launch in pipeline.launches)


def with_launches(planned: Plan, arguments: ArgumentClass, launches: tuple[LaunchSchedule, ...]) -> Plan | None:
    """The plan with these launches pinned. None if they are its own, or are not legal."""
    if launches == tuple(stage.schedule for stage in planned.stages):
        return None
    target = replace(planned.context.target, schedule=replace(planned.schedule, launches=launches))
    try:
        return plan(planned.context.program, arguments, target)
    except ScheduleError:
        return None


def _restated(planned: Plan, arguments: ArgumentClass) -> Plan | None:
    """Its stages keep their forecasts. The cost model does not know that a vector's lanes share their work."""
    launches = tuple(_filling_a_warp(_with_vector_for_copies(stage)) for stage in planned.stages)
    if len(planned.launches) < len(launches):
        return None
    restated = with_launches(planned, arguments, launches)
    if restated is None or len(restated.launches) != len(launches):
        return None
    pairs = list(zip(planned.stages, restated.stages, strict=True))
    if not all(_shares_as_much(old, new) for old, new in pairs if old.schedule.copies != new.schedule.copies):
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


def _shares_as_much(copied: Stage, folded: Stage) -> bool:
    """Whether a compiler will share among the lanes what the copies share.

    It sees that `n // 4` is alike for four lanes, but not `(n + 4 * k) // 4`. It then shares integer arithmetic, and
    loads from a tensor with one dimension. Floats that it shares take more registers, and it lines up no accesses.
    """
    [(name, count)], repeats = copied.schedule.copies or (), 0
    lanes = {index for index, tile in folded.tiles.items() if index.name == name and tile.vector == count}
    unshared: set[Expr] = set(lanes)
    for node in (node for node in nodes_in(*folded.group.statements) if lanes & node.free and node not in lanes):
        if _divides_a_shifted_index(node, lanes):
            return False
        if not (unshared.isdisjoint(node.children) or _is_alike_in_runs(node, lanes, count)):
            unshared.add(node)
        elif isinstance(node, Op) and node.dtype.is_float:
            return False
        elif isinstance(node, Read) and len(node.subscripts) == 1:
            held = math.prod(folded.tiles[index].registers * folded.tiles[index].vector for index in node.free)
            repeats += held - held // count
    return folded.forecast.for_class().accesses - repeats <= copied.forecast.for_class().accesses


def _divides_a_shifted_index(value: Expr, indices: Collection[Expr]) -> bool:
    if not (isinstance(value, Op) and value.name in ("floordiv", "mod", "shr") and value.dtype.kind == "int"):
        return False
    return value.args[0] not in indices and any((index,) in dict(poly(value.args[0]).terms) for index in indices)


def _is_alike_in_runs(value: Expr, indices: Collection[Expr], count: int) -> bool:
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
