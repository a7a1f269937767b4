"""What the checker finds wrong, and how sure it is that other compile-time parameters would not mend it."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dslc.errors import Diagnostic, Span


@dataclass(eq=False)
class Mistake(Exception):
    """Wrong whatever the compile-time parameters are. Without a span, the expression that it leaves supplies one."""

    message: str
    hint: str = ""
    span: Span | None = None
    notes: tuple[tuple[Span, str], ...] = ()

    def diagnostic(self, otherwise_at: Span) -> Diagnostic:
        return Diagnostic(self.span or otherwise_at, self.message, self.hint, self.notes)


class Mismatch(Mistake):
    """Wrong for these types and values. It is no error in code that the compile-time parameters leave out."""


class Echo(Mismatch):
    """The use of a name whose definition failed. It is reported only if that failure was not."""


class Excess(Mistake):
    """Past one of the limits. It ends the check of its kernel."""


def without_echoes(mistakes: Sequence[Mistake]) -> Sequence[Mistake]:
    return [mistake for mistake in mistakes if not isinstance(mistake, Echo)] or mistakes


def closest(name: str, candidates: Iterable[str]) -> str:
    """The candidate that `name` may be a misspelling of, or nothing."""
    alike_last = sorted(candidates, key=lambda candidate: candidate.islower() == name.islower())
    by_lower_case = {candidate.lower(): candidate for candidate in alike_last if candidate != name}
    close = difflib.get_close_matches(name.lower()[:100], by_lower_case, n=1, cutoff=0.65)
    return by_lower_case[close[0]] if close else ""


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    near = closest(name, candidates)
    return near and f"did you mean `{near}`?"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def given_twice(name: str, span: Span, earlier: Span, hint: str = "choose another name") -> Mistake:
    return Mistake(f"`{name}` is already defined", hint, span, ((earlier, "it is defined here"),))
