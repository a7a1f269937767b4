"""What the cost model chooses for one class of arguments. Searches are kept on disk, for the next process."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import dslc.plan
from dslc.backends import BACKENDS
from dslc.cache import cache_key, keep, recall
from dslc.errors import ToolchainError
from dslc.plan import Plan, candidates, is_at_memory_bound, seconds_to_compile
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import Card
from dslc.plan.nudge import nudged
from dslc.plan.schedule import UNPINNED, Schedule, ScheduleError
from dslc.plan.schedule_text import as_table, from_table
from dslc.plan.target import Tuning
from dslc.program.ir import Program
from dslc.runtime.variants import Choice, Variants, is_installed

_SHORTLIST = 6  # schedules of each backend
_NEARBY = (Tuning(work=1), Tuning(threads=1), Tuning(work=-1), Tuning(threads=-1))
_SLOW_TO_COMPILE = 1.0  # predicted seconds, past which a first call has no time for a second search
_GUESSED_LAYOUT = 1.1  # by which a chosen plan tends to be slower than predicted, if the backend lays it out itself


class Chooser:
    def __init__(
        self, variants: Variants, program: Program, arguments: ArgumentClass, card: Card, pinned: Schedule = UNPINNED
    ) -> None:
        self._variants, self._pinned = variants, pinned
        self._program, self._arguments, self._card = program, arguments, card
        self._choices: dict[str, Choice] = {}

    def plan(self, choice: Choice) -> Plan:
        return self._variants.plan(self._program, self._arguments, self._card, choice)

    def on(self, backend: str) -> Choice:
        """The whole schedule that the model likes best on one backend."""
        if backend not in self._choices:
            self._choices[backend] = self._stored(backend) or self._search(backend)
        return self._choices[backend]

    def contenders(self) -> list[Choice]:
        """The choice of "auto", then those on the other backends that had to be planned to find it."""
        found: list[Choice] = []
        refusals = []
        # The model knows the layouts of code for one thread exactly, so that is the safer choice and comes first.
        for backend in sorted(BACKENDS, key=lambda name: BACKENDS[name].features.own_layout):
            # Even asking whether a backend is installed takes time, so that comes second.
            if (found and not self._is_worth_searching(backend, found[0])) or not is_installed(backend):
                continue
            try:
                choice = self.on(backend)
            except ScheduleError as error:  # what is pinned may suit another backend
                refusals.append(error)
                continue
            wins = not found or self._expected(choice) < self._expected(found[0])
            found.insert(0 if wins else len(found), choice)
        if not found:
            missing = ToolchainError("no GPU backend is installed: `dslc doctor` says what each needs")
            raise refusals[0] if refusals else missing
        return found

    def _is_worth_searching(self, backend: str, best: Choice) -> bool:
        plan, target = self.plan(best), self._variants.target(self._card, Choice(backend))
        if not BACKENDS[best.backend].accepts(plan):
            return True
        if seconds_to_compile(plan) > _SLOW_TO_COMPILE:
            return False
        return not is_at_memory_bound(plan.microseconds, self._program, self._arguments, target)

    def _expected(self, choice: Choice) -> float:
        plan, backend = self.plan(choice), BACKENDS[choice.backend]
        if not backend.accepts(plan):
            return math.inf
        return plan.microseconds * (_GUESSED_LAYOUT if backend.features.own_layout else 1)

    def shortlist(self, backend: str) -> Sequence[Choice]:
        """What is worth timing on one backend: the model's choice, then other strategies, then other tiles."""
        target = self._variants.target(self._card, Choice(backend, self._pinned))
        others = (Choice(backend, each) for _, each in candidates(self._program, self._arguments, target, _SHORTLIST))
        best = self.on(backend)
        # A search that reaches the memory bound stops early, and leaves few runners-up.
        nearby = (Choice(backend, nudged(self.plan(best), tuning)) for tuning in _NEARBY)
        return list(dict.fromkeys([best, *others, *nearby]))[:_SHORTLIST]

    def _search(self, backend: str) -> Choice:
        schedule = self.plan(Choice(backend, self._pinned)).schedule
        keep("schedules", self._key(backend), json.dumps(as_table(schedule)).encode())
        return Choice(backend, schedule)

    def _stored(self, backend: str) -> Choice | None:
        with contextlib.suppress(ValueError):  # which a ScheduleError is too
            choice = Choice(backend, from_table(json.loads(recall("schedules", self._key(backend)) or "")))
            if self.plan(choice).schedule == choice.schedule:
                return choice
        return None

    def _key(self, backend: str) -> str:
        program, target = self._program, self._variants.target(self._card, Choice(backend, self._pinned))
        features = replace(target.features, reserved=frozenset())  # the order of a set differs between processes
        present = [tensor.name for tensor in program.interface]
        parts = (
            program.name,
            program.constants,
            program.order,
            present,
            self._arguments,
            replace(target, features=features),
        )
        return cache_key(_planner_key(), self._variants.definition.source, backend, repr(parts))


@cache
def _planner_key() -> str:
    """Changes with the code and the constants that decide a plan."""
    root = Path(dslc.plan.__file__).parents[1]
    patterns = ("operations.py", "check/*.py", "program/*.py", "plan/**/*.py", "plan/**/*.json")
    return cache_key(*(path.read_text("utf-8") for pattern in patterns for path in sorted(root.glob(pattern))))
