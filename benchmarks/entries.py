"""dslc's own contenders for one row: the model's choice on each backend, that of "auto", and what tuning would try."""

import importlib
import time
from dataclasses import dataclass

from benchmarks.row import Row
from benchmarks.workloads.base import Arguments
from dslc.backends import BACKENDS
from dslc.plan import predicted_microseconds
from dslc.runtime import Kernel
from dslc.runtime.arguments import Convention
from dslc.runtime.call import check_call
from dslc.runtime.choosing import Chooser
from dslc.runtime.emulation import EMULATED_CARD
from dslc.runtime.gpu import gpu_for
from dslc.runtime.variants import Choice, Variants

AUTO = "auto"


def tuned_name(backend: str, number: int) -> str:
    return f"{backend}/{number}" if number else backend


@dataclass
class Entry:
    kernel: Kernel
    predicted: float  # microseconds
    call_seconds: float | None = None  # of its first call, which finds the schedule on disk


class Planner:
    """Plans a row as a first call would, and times each backend's search, which "auto" then need not repeat."""

    def __init__(self, row: Row, arguments: Arguments) -> None:
        self._row = row
        self.search_seconds: dict[str, float] = {}
        self._definition = self._row.workload.kernel("reference").definition
        variants = Variants(self._definition, fast_math=self._row.fast_math)
        call = check_call(variants, Convention(self._definition.signature).sort(arguments, self._row.keywords))
        card = gpu.card if (gpu := gpu_for(call.device)) else EMULATED_CARD
        self._values = call.binding.values
        self._chooser = Chooser(variants, call.program, call.argument_class(card), card)

    def default(self, backend: str) -> Entry:
        importlib.import_module(backend)  # first calls are timed with the imports done
        return self._entry(self._search(backend), pinned=False)

    def others(self, backend: str) -> list[Entry]:
        return [self._entry(choice, pinned=True) for choice in self._chooser.shortlist(backend)[1:]]

    def auto(self) -> tuple[str, float]:
        """The backend that it takes, and the seconds that it searches for."""
        for backend in BACKENDS:
            self._search(backend)
        contenders = [choice.backend for choice in self._chooser.contenders()]
        return contenders[0], sum(self.search_seconds[backend] for backend in contenders)

    def _search(self, backend: str) -> Choice:
        start = time.perf_counter()
        choice = self._chooser.on(backend)
        self.search_seconds.setdefault(backend, time.perf_counter() - start)
        return choice

    def _entry(self, choice: Choice, *, pinned: bool) -> Entry:
        schedule = choice.schedule if pinned else None
        kernel = Kernel(self._definition, backend=choice.backend, fast_math=self._row.fast_math, schedule=schedule)
        return Entry(kernel, predicted_microseconds(self._chooser.plan(choice), self._values))
