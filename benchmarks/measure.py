"""What a worker process does for one row: it compiles each contender, and later checks and times it."""

import contextlib
import importlib.util
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import liger
from benchmarks.entries import AUTO, Entry, Planner, tuned_name
from benchmarks.row import Row
from benchmarks.suite import ROWS
from benchmarks.workloads.base import Arguments, compare, compare_norms
from dslc.runtime import synchronize
from dslc.runtime.timing import copy_bandwidth, time_call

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

    @property
    def named(self) -> tuple[str, ...]:
        """The backends other than "auto"."""
        return tuple(backend for backend in self.backends if backend != AUTO)

    def row(self, name: str) -> Row:
        return ROWS[name].tiny() if self.tiny else ROWS[name]


@dataclass
class _Lineup:
    """The contenders of one row. "auto" is none of them, since it runs the same code as the backend that it takes."""

    contenders: dict[str, Contender] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    search_seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    chosen: str | None = None

    def add_own(self, planner: Planner, settings: Settings) -> None:
        if AUTO in settings.backends:
            with self._noting(AUTO):
                self.chosen, self.search_seconds[AUTO] = planner.auto()
        for backend in dict.fromkeys(filter(None, [*settings.named, self.chosen])):
            with self._noting(backend):
                self.entries[backend] = planner.default(backend)
                others = planner.others(backend) if settings.tunings else []
                self.entries |= {tuned_name(backend, number): entry for number, entry in enumerate(others, 1)}
        self.search_seconds |= planner.search_seconds

    def call(self, label: str, run: Callable[[], Any]) -> Any:
        """Notes how long an entry's first call keeps the host."""
        start = time.perf_counter()
        returned = run()
        if (entry := self.entries.get(label)) and entry.call_seconds is None:
            entry.call_seconds = time.perf_counter() - start
        return returned

    @contextlib.contextmanager
    def _noting(self, label: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors[label] = describe(error)


_lineups: dict[tuple[str, Settings], _Lineup] = {}


def _lineup(name: str, settings: Settings, arguments: Arguments) -> _Lineup:
    if (name, settings) in _lineups:
        return _lineups[name, settings]
    row, lineup = settings.row(name), _Lineup()
    workload, found = row.workload, lineup.contenders

    def contender(function: Callable[..., Any]) -> Contender:
        return lambda given: (partial(function, *given, **row.keywords), partial(workload.results, given))

    lineup.add_own(Planner(row, arguments), settings)
    found |= {label: contender(entry.kernel) for label, entry in lineup.entries.items()}
    if settings.peers and row.peers:
        found["eager"] = contender(workload.eager)
        found["torch.compile"] = contender(torch_compiled(workload.traced or workload.eager, settings.tiny))
        has_liger = workload in liger.KERNELS and importlib.util.find_spec("liger_kernel")
        if has_liger and not row.keywords and not settings.tiny:
            found["Liger"] = lambda given: liger.KERNELS[workload](*given)
    return _lineups.setdefault((name, settings), lineup)


def torch_compiled(function: Callable[..., Any], tiny: bool) -> Callable[..., Any]:
    """Specialised to its sizes, in one graph. A tiny run only traces, as compiling for the CPU takes long."""
    return torch.compile(function, fullgraph=True, dynamic=False, backend="aot_eager" if tiny else "inductor")


def warm_up(name: str, settings: Settings) -> None:
    """Compiles by calling. Failures show again in `measure`, where this process has the card to itself."""
    with contextlib.suppress(Exception):
        arguments = settings.row(name).arguments(settings.device)
        lineup = _lineup(name, settings, arguments)
        for label, contender in lineup.contenders.items():
            if label != "eager":
                with contextlib.suppress(Exception):
                    lineup.call(label, contender(arguments)[0])
        del arguments
    release_memory()


def measure(name: str, settings: Settings) -> dict[str, Any]:
    """The bytes that the row must move, and each contender's microseconds and peak memory, or its error.

    dslc's contenders also have their predicted microseconds, and the seconds of their first call.
    """
    row = settings.row(name)
    workload, arguments = row.workload, row.arguments(settings.device)
    lineup = _lineup(name, settings, arguments)
    originals = {position: arguments[position].clone() for position in workload.written}
    expected = workload.results(arguments, workload.eager(*arguments, **row.keywords))
    expected = [tensor.clone() for tensor in expected] if originals else expected
    record: dict[str, Any] = {"bytes": workload.least_bytes(arguments, expected)}
    record |= {"times": {}, "memory": {}, "errors": dict(lineup.errors)}
    for label, contender in lineup.contenders.items():
        try:
            for position, original in originals.items():
                arguments[position].copy_(original)
            run, results = contender(arguments)
            returned, record["memory"][label] = with_peak_memory(partial(lineup.call, label, run), settings.tiny)
            _check(row, label, results(returned), expected)
            del returned
            record["times"][label] = wall_microseconds(run) if settings.tiny else time_call(run)
        except Exception as error:
            record["errors"][label] = describe(error)
    return _with_own_figures(record, lineup)


def _with_own_figures(record: dict[str, Any], lineup: _Lineup) -> dict[str, Any]:
    record["predicted"] = {label: entry.predicted for label, entry in lineup.entries.items()}
    record["first_call"] = {}
    for label, searching in lineup.search_seconds.items():
        entry = lineup.entries.get(lineup.chosen if label == AUTO and lineup.chosen else label)
        if entry and entry.call_seconds is not None:
            record["first_call"][label] = searching + entry.call_seconds
    if lineup.chosen:
        record["chosen"] = lineup.chosen
        for figures in (record[kind] for kind in ("times", "memory", "errors", "predicted")):
            if lineup.chosen in figures:
                figures[AUTO] = figures[lineup.chosen]
    return record


def _check(row: Row, label: str, results: list[Tensor], expected: list[Tensor]) -> None:
    if label not in PEERS:
        synchronize()
        row.workload.check(results, expected)
    elif row.workload.norm_error is None:
        compare(results, expected, _PEER_TOLERANCE, _PEER_MISMATCHES)
    else:
        compare_norms(results, expected, _PEER_TOLERANCE)


def with_peak_memory(run: Callable[[], Any], tiny: bool) -> tuple[Any, int]:
    if tiny:
        return run(), 0
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return run(), torch.cuda.max_memory_allocated() - before


def wall_microseconds(run: Callable[[], Any]) -> float:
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
        return {"card": "CPU emulation", "bandwidth": 2e6 * source.nbytes / wall_microseconds(source.clone)}
    return {"card": torch.cuda.get_device_name(), "bandwidth": copy_bandwidth()}
