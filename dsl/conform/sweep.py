"""The sweep, which looks for faults of a toolchain or a card by trying every short nest of operations."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch

from dslc.backends import BACKENDS
from dslc.conform.batches import Finding, batch_of, check, failures, groups
from dslc.conform.nests import Probe
from dslc.conform.workers import Crash, run_tasks
from dslc.runtime.variants import backend_named


@dataclass(frozen=True)
class SweepReport:
    where: str
    backends: tuple[str, ...]
    nests: int  # that each backend was given
    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool:
        return not self.findings

    def wrong(self, backend: str) -> int:
        return sum(finding.backend == backend for finding in self.findings)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        lines = [f"{finding.backend}: {finding.nest}: {finding.message}" for finding in self.findings]
        totals = [f"{name}: {self.wrong(name)} of {self.nests} nests are wrong, {self.where}" for name in self.backends]
        return "\n".join([*lines, *[""] * bool(lines), *totals])


def sweep(
    probes: Sequence[Probe],
    *,
    backends: Sequence[str] | None = None,
    seed: int = 0,
    jobs: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> SweepReport:
    """Runs the probes on the GPU if there is one. The options are those of `survey`."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    names = tuple(dict.fromkeys(backends or BACKENDS))
    for name in names:
        backend_named(name).toolchain()  # raises if it is missing
    kernels = groups(probes, seed)
    findings = []
    for done, (group, result) in enumerate(run_tasks(partial(_perform, names, device, seed), kernels, jobs), 1):
        if isinstance(result, Crash):
            findings += [finding for name in names for finding in failures(group, name, result.message)]
        else:
            findings += result
        progress(done, len(kernels))
    findings.sort(key=lambda finding: (finding.backend, len(finding.nest), finding.nest))
    where = f"on {torch.cuda.get_device_name()}" if device == "cuda" else "in emulation on the CPU"
    return SweepReport(where, names, len(probes), tuple(findings))


def _perform(backends: Sequence[str], device: str, seed: int, group: Sequence[Probe]) -> list[Finding]:
    return check(batch_of(group, seed), backends, device, seed)
