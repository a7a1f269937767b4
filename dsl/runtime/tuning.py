"""Times the cost model's best few schedules on each backend, and keeps each backend's winner on disk."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import zip_longest

import torch

from dslc.backends.standalone.overlap import extent
from dslc.cache import cache_key, keep, recall
from dslc.errors import Error
from dslc.plan.schedule import ScheduleError
from dslc.plan.schedule_text import as_table, from_table
from dslc.plan.target import Tuning
from dslc.runtime import timing
from dslc.runtime.agreement import agree
from dslc.runtime.binaries import binary_for, code_key
from dslc.runtime.call import Call, footprint
from dslc.runtime.choosing import Chooser
from dslc.runtime.gpu import Gpu
from dslc.runtime.prepared import Prepared, load, slots_of
from dslc.runtime.variants import Choice, Variants, backend_named

_VERSION = 2  # of the stored form, which holds a schedule. Version 1 holds a Tuning.
_COMPILE_SECONDS = 22.0
_TOTAL_SECONDS = 28.0
_MARGIN = 0.99  # a later candidate must beat an earlier one by more than noise
_ALIGNMENT = 256


@dataclass(frozen=True)
class _Result:
    choice: Choice
    microseconds: float


class Tuner:
    """For the class of arguments that one call belongs to."""

    def __init__(self, variants: Variants, gpu: Gpu, call: Call, chooser: Chooser) -> None:
        self._chooser = chooser
        self._variants = variants
        self._gpu = gpu
        self._call = call
        self._arguments = call.argument_class(gpu.card)

    def recall(self, backends: Iterable[str]) -> Choice | None:
        """The fastest stored choice, if every one of these backends has been tuned and the planner still admits it."""
        results = []
        for backend in backends:
            if (result := self._stored(backend)) is None:
                return None
            results.append(result)
        if not results:
            return None
        choice = _fastest(results).choice
        if choice.tuning is not None:
            choice = replace(self._chooser.on(choice.backend), tuning=choice.tuning)
        try:
            self._chooser.plan(choice)
        except ScheduleError:
            return None
        return choice

    def tune(self, backends: Sequence[str]) -> Choice | None:
        """The fastest choice that gives the default plan's result, or None if nothing could be timed."""
        start = time.monotonic()
        ranks = zip_longest(*map(self._chooser.shortlist, backends))
        candidates = self._compiled([choice for rank in ranks for choice in rank if choice], start)
        with self._gpu.hooks.switch_to(self._gpu.index), torch.no_grad():
            results = list(self._measure(candidates, start))
        for name in backends:
            if own := [result for result in results if result.choice.backend == name]:
                self._store(_fastest(own))
        if not results:
            self._report("nothing could be timed, so the default plan stays")
            return None
        best = _fastest(results)
        self._report(f"chose {_describe(best.choice)}, {best.microseconds:.1f} us, in {time.monotonic() - start:.0f} s")
        return best.choice

    def _compiled(self, choices: Sequence[Choice], start: float) -> list[Choice]:
        """The choices that differ in their code, and compiled in time."""
        pool, card = ThreadPoolExecutor(os.cpu_count()), self._gpu.card
        distinct = {}
        for choice in choices:
            if time.monotonic() - start > _COMPILE_SECONDS:
                break
            backend = backend_named(choice.backend)
            try:
                launches = self._variants.pipeline(self._call.program, self._arguments, card, choice).launches
            except ScheduleError as error:
                self._report(f"{_describe(choice)}: skipped: {error}")
                continue
            code = (backend.name, *((code_key(backend, step.kernel, card.arch), step.blocks) for step in launches))
            if code not in distinct:
                distinct[code] = choice, [pool.submit(binary_for, backend, step.kernel, card.arch) for step in launches]
        self._report(f"compiling {len(distinct)} plans")
        wait([job for _, jobs in distinct.values() for job in jobs], start + _COMPILE_SECONDS - time.monotonic())
        pool.shutdown(wait=False, cancel_futures=True)
        ready = []
        for choice, jobs in distinct.values():
            if not all(job.done() and not job.cancelled() for job in jobs):
                self._report(f"{_describe(choice)}: skipped, since it did not compile in time")
            elif errors := [failure for job in jobs if (failure := job.exception())]:
                self._report(f"{_describe(choice)}: skipped, since it did not compile: {errors[0]}")
            else:
                ready.append(choice)
        return ready

    def _measure(self, candidates: Sequence[Choice], start: float) -> Iterator[_Result]:
        expected = None
        for number, choice in enumerate(candidates, 1):
            if time.monotonic() - start > _TOTAL_SECONDS:
                return
            label = f"[{number}/{len(candidates)}] {_describe(choice)}"
            try:
                trial = _Trial(self._variants, self._gpu.twin, self._call, choice)
                expected = expected or {name: tensor.clone() for name, tensor in trial.written.items()}
                if not self._agrees(trial.written, expected):
                    self._report(f"{label}: rejected, since its result differs from the default plan's")
                    continue
                microseconds = timing.time_call(trial.launch)
            except (Error, IndexError, torch.OutOfMemoryError) as error:
                self._report(f"{label}: skipped: {error}")
                continue
            self._report(f"{label}: {microseconds:.1f} us")
            yield _Result(choice, microseconds)

    def _agrees(self, written: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> bool:
        program, fast_math = self._call.program, self._variants.fast_math
        tensors = [tensor for tensor in program.interface if tensor.name in written]
        return all(agree(program, tensor, written[tensor.name], expected[tensor.name], fast_math) for tensor in tensors)

    def _key(self, backend: str) -> str:
        """Part of the stored form. It names no version, since a winner is still a right plan after an upgrade."""
        program, variants = self._call.program, self._variants
        kernel = [program.name, re.sub(r"#.*|\s", "", variants.definition.source)]
        constants = [(name, str(value)) for name, value in program.constants]
        tensors = [
            (tensor.name, tensor.dtype.name, layout.dense, layout.unit, layout.alignment, layout.wide)
            for tensor, layout in zip(program.interface, self._arguments.layouts, strict=True)
        ]
        sizes = [(size.hint, size.multiple) for size in self._call.argument_class(self._gpu.card, stored=True).sizes]
        setting = [variants.fast_math, variants.fuse, self._gpu.context.name, backend]
        setting += [program.order] * (program.order != "any")
        return cache_key(json.dumps([kernel, constants, tensors, sizes, setting]))

    def _stored(self, backend: str) -> _Result | None:
        try:
            record = json.loads(recall("tuning", self._key(backend)) or "{}")
            if record["version"] == 1:
                choice = Choice(backend, tuning=Tuning(**record["tuning"]))
            elif record["version"] == _VERSION:
                choice = Choice(backend, from_table(record["schedule"]))
            else:
                return None
            return _Result(choice, float(record["microseconds"]))
        except (KeyError, TypeError, ValueError):
            return None

    def _store(self, result: _Result) -> None:
        schedule = as_table(result.choice.schedule)
        record = {"version": _VERSION, "schedule": schedule, "microseconds": result.microseconds}
        keep("tuning", self._key(result.choice.backend), json.dumps(record).encode())

    def _report(self, text: str) -> None:
        print(f"dslc: tuning {self._call.signature.name}: {text}", file=sys.stderr, flush=True)


class _Trial:
    """One run of a candidate, which writes only to copies."""

    def __init__(self, variants: Variants, gpu: Gpu, call: Call, choice: Choice) -> None:
        self.written = {name: _replica(call.arguments.tensors[name]) for name in call.written}
        self.written |= {o.name: call.new_output(o) for o in call.signature.outputs if o.name not in self.written}
        trial = call.with_tensors(self.written)
        self._given = trial.arguments.given
        self._prepared = Prepared(load(variants, gpu, trial, choice), trial, list)
        gpu.hooks.synchronize(gpu.index)
        gpu.fault.value = 0
        self.launch()
        gpu.hooks.synchronize(gpu.index)
        gpu.raise_fault()

    def launch(self) -> None:
        self._prepared.run(self._given, slots_of(self._given))


def _replica(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides and alignment, and so in the same class."""
    offset = tensor.data_ptr() % _ALIGNMENT // tensor.itemsize
    memory = tensor.new_empty(offset + extent(*footprint(tensor)) // tensor.itemsize)
    return memory.as_strided(tensor.shape, tensor.stride(), offset).copy_(tensor)


def _fastest(results: Sequence[_Result]) -> _Result:
    least = min(result.microseconds for result in results)
    return next(result for result in results if result.microseconds * _MARGIN <= least)


def _describe(choice: Choice) -> str:
    """By each launch's tiles, as registers x threads x vector."""
    launches = (
        " ".join(f"{label}={'x'.join(map(str, shape))}" for label, shape in launch.tiles or () if shape.size > 1)
        for launch in choice.schedule.launches
    )
    return f"{choice.backend} ({'; '.join(tiles or 'no tiles' for tiles in launches)})"
