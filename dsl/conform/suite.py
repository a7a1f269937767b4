"""The conformance suite: every case of every kernel in some files, on every backend."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from dslc.backends import BACKENDS
from dslc.check import Definition, read
from dslc.conform import steadiness
from dslc.conform.cases import RECIPES, Case, NoCase, choose_case
from dslc.conform.gradients import try_gradients
from dslc.conform.report import Outcome, Report
from dslc.conform.trial import REFERENCE, Subject, Verdict, describe, shrink, try_case, unavailable
from dslc.conform.workers import Crash, run_tasks
from dslc.errors import ArgumentError
from dslc.runtime import Kernel
from dslc.runtime.values import check_values, share_defines
from dslc.runtime.variants import backend_named
from dslc.syntax.source import read_file

# The most points that a case computes. The bounds are computed on the CPU in either case.
BUDGETS = {"cpu": 1 << 16, "cuda": 1 << 19}
_GRADIENT_CASES = (0, 1, 4)  # the kinds with round sizes, odd sizes and transposed views


@dataclass(frozen=True)
class _Task:
    file: str
    definition: Definition
    number: int | None  # of the case, or None to compile for sm_100
    backends: tuple[str, ...]
    pinned: Mapping[str, Any]
    seed: int
    device: str
    printed: bool
    reproducible: bool
    gradients: bool = False
    batches: bool = False

    def outcome(self, backend: str, verdict: Verdict, case: Case | None = None) -> Outcome:
        name = self.definition.signature.name
        defines = case.defines if case else {key: str(value).lower() for key, value in self.pinned.items()}
        words = ["dslc", "conform", self.file, "--kernel", name, "--backend", backend, "--seed", str(self.seed)]
        words += ["--cases", "1"] if self.number is None else ["--case", str(self.number)]
        words += ["--no-gradients"] * (self.number is not None and not self.gradients)
        words += ["--printed"] * self.printed + ["--reproducible"] * self.reproducible
        words += [word for key, value in defines.items() for word in ("-D", f"{key}={value}")]
        return Outcome(self.file, name, backend, self.number, defines, verdict, shlex.join(words), self.gradients)

    def for_all(self, verdict: Verdict) -> list[Outcome]:
        return [self.outcome(backend, verdict) for backend in self.backends]

    def case(self) -> Case:
        case = choose_case(self.definition, self.number or 0, self.seed, self.pinned, BUDGETS[self.device])
        return replace(case, reproducible=self.reproducible)


def assert_conforms(*paths: str | os.PathLike[str], **options: Any) -> Report:
    """As `survey`, but raises AssertionError, with the report as its message, unless the kernels pass."""
    report = survey(*paths, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def survey(
    *paths: str | os.PathLike[str],
    kernel: str | None = None,
    backends: Sequence[str] | None = None,
    defines: Mapping[str, object] | None = None,
    seed: int = 0,
    cases: int | Sequence[int] | None = None,
    compile_for_sm_100: bool = True,
    gradients: bool = True,
    printed: bool = False,
    reproducible: bool = False,
    jobs: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Report:
    """Checks the kernels in these `.k` files and folders against the language's rules, on the GPU if there is one.

    `backends` defaults to all that are registered, and the reference always runs. `defines` pins sizes, scalars and
    compile-time parameters. `cases` is a count or the cases' numbers, by default one of each kind. `jobs` is a number
    of worker processes; with 0, all runs in this one. With `gradients`, some of the cases check those too.
    With `printed`, the backends run the standalone module. With `reproducible`, all run in that mode, and must give
    the same bits.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    names = tuple(backend_named(name).name for name in backends or BACKENDS if name != REFERENCE.backend)
    found = _kernels(paths, kernel)
    shares = share_defines([definition.signature for _, definition in found], defines or {})
    numbers = cases if isinstance(cases, Sequence) else range(len(RECIPES) if cases is None else cases)
    tasks = []
    for (file, definition), own in zip(found, shares, strict=True):
        pinned = check_values(definition.signature, own)
        task = _Task(file, definition, None, names, pinned, seed, device, printed, reproducible)
        tasks += [replace(task, number=number) for number in numbers]
        derived = [number for number in numbers if gradients and number % len(RECIPES) in _GRADIENT_CASES]
        tasks += [replace(task, number=number, gradients=True) for number in derived]
        if reproducible and steadiness.CASE in numbers:
            tasks.append(replace(task, number=steadiness.CASE, batches=True))
        tasks += [task] * compile_for_sm_100
    results: dict[int, list[Outcome]] = {}
    for (position, task), result in run_tasks(_perform, enumerate(tasks), jobs):
        results[position] = task.for_all(Verdict("fail", result.message)) if isinstance(result, Crash) else result
        progress(len(results), len(tasks))
    pairs = [(task, outcome) for position, task in enumerate(tasks) for outcome in results[position]]
    where = f"on {torch.cuda.get_device_name()}" if device == "cuda" else "in emulation on the CPU"
    return Report(where, _with_smallest_failures(pairs, jobs))


def _kernels(paths: Sequence[str | os.PathLike[str]], name: str | None) -> list[tuple[str, Definition]]:
    files = [file for path in map(Path, paths) for file in (_files_in(path) if path.is_dir() else [path])]
    modules = {str(file): read(read_file(file), str(file)) for file in files}
    found = [(file, definition) for file, module in modules.items() for definition in module.kernels.values()]
    chosen = [(file, definition) for file, definition in found if name in (None, definition.signature.name)]
    if not chosen:
        raise ArgumentError(f"found no kernel{f' called {name}' if name else ''} in {', '.join(map(str, paths))}")
    return chosen


def _files_in(folder: Path) -> list[Path]:
    """Without the links that lead to one of the others."""
    files = sorted(folder.rglob("*.k"))
    originals = {file.resolve() for file in files if not file.is_symlink()}
    return [file for file in files if not (file.is_symlink() and file.resolve() in originals)]


def _perform(numbered: tuple[int, _Task]) -> list[Outcome]:
    _, task = numbered
    subjects = [Subject(name, printed=task.printed) for name in task.backends]
    try:
        if task.batches:
            verdicts = steadiness.try_steadiness(task.definition, task.seed, task.pinned, subjects, task.device)
            return [task.outcome(subject.backend, verdict) for subject, verdict in verdicts.items()]
        case = task.case()
    except NoCase as error:
        return task.for_all(Verdict("not run", str(error))) or [
            task.outcome("reference", Verdict("not run", str(error)))
        ]
    if task.number is None:
        return [task.outcome(name, unavailable(name) or _compile(task, case, name)) for name in task.backends]
    trial = try_gradients if task.gradients else try_case
    verdicts = trial(task.definition, case, subjects, task.device)
    return [task.outcome(subject.backend, verdict, case) for subject, verdict in verdicts.items()]


def _compile(task: _Task, case: Case, backend: str) -> Verdict:
    """For large, aligned arguments, as `dslc --emit cubin` does."""
    try:
        kernel = Kernel(task.definition, backend=backend, reproducible=task.reproducible)
        kernel.emit("cubin", arch="sm_100", defines={**case.constants, **task.pinned})
    except Exception as error:  # whatever a backend raises on a valid program is its failure
        return Verdict("fail", describe(error))
    return Verdict("pass")


def _with_smallest_failures(pairs: Sequence[tuple[_Task, Outcome]], jobs: int) -> list[Outcome]:
    """Shrinks each backend's first failure on each kernel."""
    outcomes = [outcome for _, outcome in pairs]
    firsts: dict[object, tuple[int, _Task, Outcome]] = {}
    for position, (task, outcome) in enumerate(pairs):
        if outcome.verdict.status == "fail" and outcome.case is not None and not (task.gradients or task.batches):
            firsts.setdefault((outcome.file, outcome.kernel, outcome.backend), (position, task, outcome))
    for (position, _, _), smallest in run_tasks(_shrink, firsts.values(), jobs):
        if not isinstance(smallest, Crash):
            outcomes[position] = smallest
    return outcomes


def _shrink(failure: tuple[int, _Task, Outcome]) -> Outcome:
    _, task, outcome = failure
    smallest = shrink(task.definition, task.case(), Subject(outcome.backend, printed=task.printed), task.device)
    return task.outcome(outcome.backend, smallest[1], smallest[0]) if smallest else outcome
