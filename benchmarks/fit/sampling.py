"""Compiles, checks and times many schedules of each row. Workers compile at once, and take turns on the card."""

import ctypes
import multiprocessing
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from itertools import accumulate, zip_longest
from queue import SimpleQueue
from random import Random
from typing import Any

import torch

from benchmarks.measure import describe
from benchmarks.row import Row
from benchmarks.suite import ROWS
from benchmarks.workers import Worker
from benchmarks.workloads.base import Arguments
from dslc.backends import BACKENDS
from dslc.dtypes import Number
from dslc.lower import lower
from dslc.lower.reciprocals import with_reciprocals
from dslc.plan import Plan, plan
from dslc.plan.cost.chains import launch_counts
from dslc.plan.cost.forecast import estimate_for
from dslc.plan.schedule import Schedule
from dslc.plan.search.spread import spread
from dslc.runtime import synchronize
from dslc.runtime.arguments import Convention
from dslc.runtime.call import Call, check_call
from dslc.runtime.driver import open_library
from dslc.runtime.gpu import gpu_for
from dslc.runtime.prepared import Loaded, Prepared, slots_of
from dslc.runtime.timing import time_call
from dslc.runtime.variants import Choice, Variants

Sample = dict[str, Any]  # a row, a backend and a schedule, with an error or else each launch's counts and maybe a time
_MOST_UNTIMED = 8  # of a row's schedules, which are still counted once its time is up
_SPILLED_BYTES, _REGISTERS = 3, 4  # attributes of a function, as the driver numbers them


def sample_rows(names: Sequence[str], seconds: float, seed: int, jobs: int) -> Iterator[Sample]:
    """Takes about `seconds` in all. Each row gets an equal share of what is left when its turn comes."""
    end, idle = time.monotonic() + seconds, SimpleQueue[Worker]()
    for worker in (workers := [Worker() for _ in range(jobs)]):
        idle.put(worker)

    def visit(number: int, turn: AbstractContextManager[Any]) -> list[Sample]:
        worker = idle.get()
        share = (end - time.monotonic()) * min(jobs / (len(names) - number), 1)
        try:
            return worker.call(_sample_row, names[number], share, seed, turn) if share > 0 else []
        except Exception as error:
            return [{"row": names[number], "backend": "any backend", "error": describe(error)}]
        finally:
            idle.put(worker)

    with multiprocessing.get_context("spawn").Manager() as manager, ThreadPoolExecutor(jobs) as threads:
        turn = manager.Lock()
        for visited in as_completed([threads.submit(visit, number, turn) for number in range(len(names))]):
            yield from visited.result()
    for worker in workers:
        worker.close()


def _sample_row(name: str, seconds: float, seed: int, turn: AbstractContextManager[Any]) -> list[Sample]:
    end = time.monotonic() + seconds
    with turn:
        bench = _Bench(ROWS[name], turn)
        torch.cuda.synchronize()
    samples: list[Sample] = []
    late = 0
    for schedules in zip_longest(*(bench.schedules(backend, Random(f"{seed} {name}")) for backend in BACKENDS)):
        for backend, schedule in zip(BACKENDS, schedules, strict=True):
            is_late = time.monotonic() > end and len(samples) >= len(BACKENDS)
            if (late := late + is_late) > _MOST_UNTIMED:
                return samples
            if schedule is not None:
                sample = {"row": name, "backend": backend, "card": asdict(bench.gpu.card), "schedule": asdict(schedule)}
                try:
                    samples.append(sample | (bench.count if is_late else bench.measure)(backend, schedule))
                except Exception as error:
                    samples.append(sample | {"error": describe(error)})
    return samples


class _Bench:
    """One row's arguments and expected results."""

    def __init__(self, row: Row, turn: AbstractContextManager[Any]) -> None:
        self._row, self._turn, workload = row, turn, row.workload
        self._variants = Variants(workload.kernel("auto").definition, fast_math=row.fast_math)
        self._arguments = row.arguments("cuda")
        self._expected = workload.results(self._arguments, workload.eager(*self._arguments, **row.keywords))
        self._call = self._call_with(self._arguments)
        gpu = gpu_for(self._call.device)
        assert gpu is not None
        self.gpu = gpu
        self._class = self._call.argument_class(gpu.card)

    def _call_with(self, arguments: Arguments) -> Call:
        convention = Convention(self._variants.definition.signature)
        return check_call(self._variants, convention.sort(arguments, self._row.keywords))

    def schedules(self, backend: str, random: Random) -> Iterator[Schedule]:
        return spread(self._call.program, self._class, self._variants.target(self.gpu.card, Choice(backend)), random)

    def _plan(self, backend: str, schedule: Schedule) -> Plan:
        planned = plan(self._call.program, self._class, self._variants.target(self.gpu.card, Choice(backend, schedule)))
        # The constants are those of launches that have the card to themselves.
        return replace(planned, stages=tuple(replace(stage, joins=None) for stage in planned.stages))

    def count(self, backend: str, schedule: Schedule) -> Sample:
        return {"launches": counted_launches(self._plan(backend, schedule), self._call.binding.values)}

    def measure(self, backend: str, schedule: Schedule) -> Sample:
        call, start = self._call, time.monotonic()
        planned = self._plan(backend, schedule)
        loaded = Loaded(self.gpu, BACKENDS[backend], call.signature, call.program, with_reciprocals(lower(planned)))
        compile_seconds = time.monotonic() - start
        # A chain comes after the launch that zeroes its counters, which the model does not count.
        kernels = [loaded.launches[end - 1] for end in accumulate(1 + (len(each) > 1) for each in planned.launches)]
        launches = [
            counted
            | {
                "registers": _attribute(launch.function, _REGISTERS),
                "spilled_bytes": _attribute(launch.function, _SPILLED_BYTES),
            }
            for counted, launch in zip(counted_launches(planned, call.binding.values), kernels, strict=True)
        ]
        with self._turn:
            return {"microseconds": self._time(loaded), "launches": launches, "compile_seconds": compile_seconds}

    def _time(self, loaded: Loaded) -> float:
        workload = self._row.workload
        arguments = self._row.arguments("cuda") if workload.written else self._arguments
        call = self._call_with(arguments)
        prepared, given = Prepared(loaded, call, list), call.arguments.given
        outputs = prepared.run(given, slots_of(given))
        synchronize()
        workload.check(workload.results(arguments, outputs), self._expected)
        del outputs
        microseconds = time_call(lambda: prepared.run(given, slots_of(given)))
        torch.cuda.empty_cache()  # the other workers need the memory
        return microseconds


def counted_launches(planned: Plan, values: Mapping[str, Number]) -> list[dict[str, Any]]:
    """Each launch's counts for a call's own sizes, and those that the search saw, for the call's class."""
    context, counted = planned.context, []
    estimate = estimate_for(context.program, values)
    for stages in planned.launches:
        own = [stage.forecast.counting(values).counts for stage in stages]
        seen = [stage.forecast.for_class() for stage in stages]
        counted.append(
            {
                "counts": asdict(launch_counts(stages, own, estimate, context.target)),
                "seen": asdict(launch_counts(stages, seen, context.estimate, context.target)),
            }
        )
    return counted


def _attribute(function: ctypes.c_void_p, attribute: int) -> int:
    value = ctypes.c_int()
    if status := open_library().cuFuncGetAttribute(ctypes.byref(value), attribute, function):
        raise RuntimeError(f"cuFuncGetAttribute failed with status {status}")
    return value.value
