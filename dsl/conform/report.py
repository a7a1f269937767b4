"""What a conformance run found, as a table and as data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from textwrap import indent
from typing import Any

from dslc.conform.compare import Tally
from dslc.conform.trial import Verdict


@dataclass(frozen=True)
class Outcome:
    file: str
    kernel: str
    backend: str
    case: int | None  # None for the compile for sm_100
    defines: Mapping[str, str]
    verdict: Verdict
    command: str  # repeats it
    gradients: bool = False  # whether it is those that were checked


@dataclass(frozen=True)
class Report:
    where: str  # in words: on which GPU, or in emulation
    outcomes: Sequence[Outcome]

    @property
    def passed(self) -> bool:
        """Whether nothing failed, and each backend passed some case of each kernel."""
        runs = [outcome for outcome in self.outcomes if outcome.case is not None and not outcome.gradients]
        ran = {(o.file, o.kernel, o.backend) for o in runs if o.verdict.status == "pass"}
        return bool(ran) and all(
            o.verdict.status != "fail" and (o.file, o.kernel, o.backend) in ran for o in self.outcomes
        )

    def as_json(self) -> dict[str, Any]:
        outcomes = [asdict(outcome) for outcome in self.outcomes]
        return {"passed": self.passed, "where": self.where, "outcomes": [o | o.pop("verdict") for o in outcomes]}

    def __str__(self) -> str:
        counts = Counter(outcome.verdict.status for outcome in self.outcomes)
        summary = f"{counts['pass']} passed, {counts['fail']} failed, {counts['not run']} not run, {self.where}"
        return "\n\n".join([self._table(), *self._details(), summary])

    def _table(self) -> str:
        backends = list(dict.fromkeys(outcome.backend for outcome in self.outcomes))
        rows = [["kernel", *backends, "gradients", "sm_100", "comparison"]]
        for file, kernel in dict.fromkeys((outcome.file, outcome.kernel) for outcome in self.outcomes):
            own = [outcome for outcome in self.outcomes if (outcome.file, outcome.kernel) == (file, kernel)]
            derived = [outcome for outcome in own if outcome.gradients]
            own = [outcome for outcome in own if not outcome.gradients]
            runs = [[o for o in own if o.backend == backend and o.case is not None] for backend in backends]
            tallies = [sum((outcome.verdict.tally for outcome in run), Tally()) for run in runs]
            compiles = [outcome for outcome in own if outcome.case is None]
            worst = max(tallies, key=lambda tally: (tally.mismatches, tally.elements))
            rows.append([f"{file}:{kernel}", *map(_cell, [*runs, derived, compiles]), _comparison(worst)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _details(self) -> list[str]:
        """One failure, and one case that did not run, for each kernel and backend."""
        details: dict[object, str] = {}
        for outcome in self.outcomes:
            if (status := outcome.verdict.status) != "pass":
                what = "compiled for sm_100" if outcome.case is None else f"case {outcome.case}"
                what = f"gradients of {what}" if outcome.gradients else what
                defines = "".join(f" {name}={value}" for name, value in outcome.defines.items())
                heading = f"{status.upper()}: {outcome.file}:{outcome.kernel} on {outcome.backend}, {what}"
                body = indent(f"{outcome.verdict.message}\nto repeat: {outcome.command}", "  ")
                key = outcome.file, outcome.kernel, outcome.backend, status, outcome.case is None, outcome.gradients
                details.setdefault(key, f"{heading}{f', with{defines}' if defines else ''}\n{body}")
        return list(details.values())


def _cell(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.verdict.status for outcome in outcomes)
    if counts["fail"]:
        return f"FAILED {counts['fail']}/{len(outcomes)}"
    return f"ok {counts['pass']}/{len(outcomes)}" if counts["pass"] else "not run" if outcomes else "-"


def _comparison(tally: Tally) -> str:
    if not tally.inexact:
        return "bit for bit" if tally.elements else "-"
    parts = [f"{tally.inexact / tally.elements:.1%} inexact"]
    if tally.unbounded:
        parts.append(f"{tally.unbounded / tally.elements:.1%} unbounded")
    if tally.discrete:
        parts.append(
            f"mismatches {tally.mismatches / tally.discrete:.2%}, limit {tally.undecided / tally.discrete:.2%}"
        )
    return ", ".join(parts)
