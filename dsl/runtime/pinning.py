"""Reads the schedules that users give, and reconciles them with their other options."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dslc.backends import BACKENDS
from dslc.plan.schedule import UNPINNED, Schedule, ScheduleError
from dslc.plan.schedule_text import read_schedules

# A string with a line break in it is TOML text. Any other is a path.
ScheduleSource = str | os.PathLike[str]


def schedules_for(
    source: ScheduleSource, picked: Sequence[str], defined: Sequence[str] | None = None
) -> list[Schedule]:
    """One for each picked kernel. `defined` names all kernels of their file, where that is known."""
    schedules = read_schedules(_text(source))
    if defined is not None and (strays := [name for name in schedules if name not in defined]):
        raise ScheduleError(f"schedule: there is no kernel called {strays[0]}, only {', '.join(defined)}")
    if schedules.keys().isdisjoint(picked):
        raise ScheduleError(f"schedule: it has no table for {' or '.join(picked)}, and so would pin nothing")
    for name, schedule in schedules.items():
        if schedule.backend is not None and schedule.backend not in BACKENDS:
            known = ", ".join(BACKENDS)
            raise ScheduleError(f"schedule: {name}.backend must be one of {known}, got {schedule.backend!r}")
    return [schedules.get(name, UNPINNED) for name in picked]


def settle_backend(backend: str, schedule: Schedule) -> tuple[str, Schedule]:
    """The backend that both ask for, and the rest of the schedule. The reference has no use for one."""
    if schedule.backend and backend not in ("auto", "reference", schedule.backend):
        raise ScheduleError(f"schedule: it is for the {schedule.backend} backend, but {backend} was asked for")
    return (schedule.backend or backend) if backend == "auto" else backend, replace(schedule, backend=None)


def _text(source: ScheduleSource) -> str:
    if isinstance(source, str) and "\n" in source:
        return source
    if not isinstance(source, str | os.PathLike):
        raise ScheduleError(f"schedule: expected a path or TOML text, got {type(source).__name__}")
    try:
        return Path(source).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ScheduleError(f"schedule: {source} is not UTF-8 text") from None
