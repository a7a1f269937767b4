"""What a worker process does for one row: it compiles each contender, and later checks and times it."""

import contextlib
import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import liger
from benchmarks.row import Row
from benchmarks.suite import ROWS
from benchmarks.workloads.base import Arguments, compare, compare_norms
from dslc.runtime import synchronize
from dslc.runtime.timing import copy_bandwidth, time_call
from dslc.runtime.tuning import TUNINGS

PEERS = ("eager", "torch.compile", "Liger")
# Peers round in other places, and approximate division.
_PEER_TOLERANCE = 0.02
_PEER_MISMATCHES = 1e-3

Contender = Callable[[Arguments], liger.Trial]


@dataclass(frozen=True)
class Settings:
    backends: tuple[str, ...]
    peers: bool
    tunings: bool
    tiny: bool  # small sizes on the CPU, which only shows that the benchmark works

    @property
    def device(self) -> str:
        return "cpu" if self.tiny else "cuda"

    def row(self, name: str) -> Row:
        return ROWS[name].tiny() if self.tiny else ROWS[name]


def tuned_name(backend: str, number: int) -> str:
    return f"{backend}/{number}" if number else backend


@cache
def _contenders(name: str, settings: Settings) -> dict[str, Contender]:
    row = settings.row(name)
    workload = row.workload

    def contender(function: Callable[..., Any]) -> Contender:
        return lambda given: (partial(function, *given, **row.keywords), partial(workload.results, given))

    found: dict[str, Contender] = {}
    for backend in settings.backends:
        for number, tuning in enumerate(TUNINGS if settings.tunings else TUNINGS[:1]):
            kernel = workload.kernel(backend, fast_math=row.fast_math, tuning=tuning)
            found[tuned_name(backend, number)] = contender(kernel)
    if settings.peers and row.peers:
        found["eager"] = contender(workload.eager)
        found["torch.compile"] = contender(torch_compiled(workload.traced or workload.eager, settings.tiny))
        has_liger = workload in liger.KERNELS and importlib.util.find_spec("liger_kernel")
        if has_liger and not row.keywords and not settings.tiny:
            found["Liger"] = lambda given: liger.KERNELS[workload](*given)
    return found


def torch_compiled(function: Callable[..., Any], tiny: bool) -> Callable[..., Any]:
    """Specialised to its sizes, in one graph. A tiny run only traces, as compiling for the CPU takes long."""
    return torch.compile(function, fullgraph=True, dynamic=False, backend="aot_eager" if tiny else "inductor")


def warm_up(name: str, settings: Settings) -> None:
    """Compiles by calling. Failures show again in `measure`, where this process has the card to itself."""
    with contextlib.suppress(Exception):
        arguments = settings.row(name).arguments(settings.device)
        for label, contender in _contenders(name, settings).items():
            if label != "eager":
                with contextlib.suppress(Exception):
                    contender(arguments)[0]()
        del arguments
    release_memory()


def measure(name: str, settings: Settings) -> dict[str, Any]:
    """The bytes that the row must move, and each contender's microseconds and peak memory, or its error."""
    row = settings.row(name)
    arguments = row.arguments(settings.device)
    expected = row.workload.results(arguments, row.workload.eager(*arguments, **row.keywords))
    record: dict[str, Any] = {"bytes": row.workload.least_bytes(arguments, expected)}
    record |= {"times": {}, "memory": {}, "errors": {}}
    for label, contender in _contenders(name, settings).items():
        try:
            run, results = contender(row.arguments(settings.device) if row.workload.written else arguments)
            returned, record["memory"][label] = _with_peak_memory(run, settings.tiny)
            _check(row, label, results(returned), expected)
            del returned
            record["times"][label] = _wall_microseconds(run) if settings.tiny else time_call(run)
        except Exception as error:
            record["errors"][label] = describe(error)
    return record


def _check(row: Row, label: str, results: list[Tensor], expected: list[Tensor]) -> None:
    if label not in PEERS:
        synchronize()
        row.workload.check(results, expected)
    elif row.workload.norm_error is None:
        compare(results, expected, _PEER_TOLERANCE, _PEER_MISMATCHES)
    else:
        compare_norms(results, expected, _PEER_TOLERANCE)


def _with_peak_memory(run: Callable[[], Any], tiny: bool) -> tuple[Any, int]:
    if tiny:
        return run(), 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return run(), torch.cuda.max_memory_allocated() - before


def _wall_microseconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def release_memory() -> None:
    """Raises if a kernel has ruined this process's CUDA context."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch.cuda.empty_cache()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1000]


def machine(settings: Settings) -> dict[str, Any]:
    """The card, and its bytes a second in a copy, read plus written."""
    if settings.tiny:
        source = torch.zeros(2**20)
        return {"card": "CPU emulation", "bandwidth": 2e6 * source.nbytes / _wall_microseconds(source.clone)}
    return {"card": torch.cuda.get_device_name(), "bandwidth": copy_bandwidth()}
