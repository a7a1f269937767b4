"""From a definition to pipelines: a Program for each set of constants, and a Pipeline for each class of arguments."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dslc.backends import BACKENDS
from dslc.backends.base import Backend
from dslc.check import Definition, Module
from dslc.derive import Derived
from dslc.dtypes import DType
from dslc.errors import ArgumentError, CompileError, Diagnostic, Span, ToolchainError
from dslc.lower import lower
from dslc.lower.pipeline import Pipeline
from dslc.lower.reciprocals import with_reciprocals
from dslc.plan import Plan, plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import Card
from dslc.plan.nudge import nudged
from dslc.plan.schedule import UNPINNED, Schedule, ScheduleError
from dslc.plan.target import Target, Tuning
from dslc.program.build import evaluate_all
from dslc.program.ir import Order, Program, Requirement, nodes_in
from dslc.program.ordering import with_order
from dslc.program.recurrences import is_recurrence
from dslc.program.variables import names_in
from dslc.runtime.binding import Binding, UnsuitedCall


@dataclass(frozen=True)
class Choice:
    """A backend, and what is pinned on it. `tuning` nudges the plan that this gives."""

    backend: str
    schedule: Schedule = UNPINNED
    tuning: Tuning | None = None


class Variants:
    """Remembers what has been derived from one definition. Two threads may derive a thing twice, but keep one."""

    def __init__(
        self,
        definition: Definition | Derived,
        *,
        fast_math: bool = False,
        reproducible: bool = False,
        fuse: bool = True,
    ) -> None:
        if fast_math and reproducible:
            raise ArgumentError("fast math differs between backends, so it cannot be reproducible")
        self.reproducible = reproducible
        self.definition = definition
        self.fast_math = fast_math
        self.fuse = fuse
        self._programs: dict[object, Program] = {}
        self._with_copied_states: dict[Program, Callable[[], Program]] = {}
        self._plans: dict[object, Plan] = {}
        self._pipelines: dict[object, Pipeline] = {}

    def settings(self, binding: Binding) -> dict[str, Any]:
        """All that tells this call's Program from others, but for the absent tensors."""
        constants = {name: n if isinstance(n, DType | int) else int(n) for name, n in binding.constants.items()}
        return self.definition.settings(constants, binding.absent, binding.values)

    def program(self, binding: Binding, *, repeatable: bool = False) -> Program:
        order: Order = "reproducible" if self.reproducible else "repeatable" if repeatable else "any"
        key = (*self.settings(binding).values(), binding.absent, order)
        if key not in self._programs:
            plain = self.program(binding) if order == "repeatable" else self._specialise(binding)
            made = self._programs.setdefault(key, with_order(plain, order))
            if isinstance(self.definition, Definition) and any(map(is_recurrence, nodes_in(*made.statements))):
                older = self.definition.with_copied_states
                self._with_copied_states[made] = partial(older.program, self.settings(binding), binding.absent)
        return self._programs[key]

    def _specialise(self, binding: Binding) -> Program:
        constants = self.settings(binding)
        try:
            return self.definition.program(constants, binding.absent)
        except CompileError as error:
            settings = [f"{name} = {str(value).lower()}" for name, value in constants.items()]
            got = ", ".join([*settings, *(f"{name} = none" for name in sorted(binding.absent))])
            raise UnsuitedCall([replace(d, message=f"{d.message} (with {got})") for d in error.diagnostics]) from None

    def target(self, card: Card, choice: Choice) -> Target:
        return Target(card, backend_named(choice.backend).features, self.fast_math, self.fuse, choice.schedule)

    def plan(self, program: Program, arguments: ArgumentClass, card: Card, choice: Choice) -> Plan:
        if choice.tuning is not None:
            plain = self.plan(program, arguments, card, replace(choice, tuning=None))
            choice = Choice(choice.backend, nudged(plain, choice.tuning))
        key = (program, arguments, card, choice)
        if key not in self._plans:
            made = self._plans.setdefault(key, self._planned(program, arguments, self.target(card, choice)))
            self._plans.setdefault((program, arguments, card, Choice(choice.backend, made.schedule)), made)
        return self._plans[key]

    def _planned(self, program: Program, arguments: ArgumentClass, target: Target) -> Plan:
        """A schedule may be older than the present form of its kernel's loops."""
        try:
            return plan(program, arguments, target)
        except ScheduleError:
            if older := self._with_copied_states.get(program):
                with suppress(ScheduleError):
                    return plan(with_order(older(), program.order), arguments, target)
            raise

    def pipeline(self, program: Program, arguments: ArgumentClass, card: Card, choice: Choice) -> Pipeline:
        key = (program, arguments, card, choice)
        if key not in self._pipelines:
            self._pipelines.setdefault(key, with_reciprocals(lower(self.plan(program, arguments, card, choice))))
        return self._pipelines[key]


def check_requirements(program: Program, binding: Binding) -> None:
    verdicts = evaluate_all([requirement.condition for requirement in program.requirements], binding.values)
    for requirement, holds in zip(program.requirements, verdicts, strict=True):
        if not holds:
            raise ArgumentError(describe_failure(requirement, binding))


def describe_failure(requirement: Requirement, binding: Binding) -> str:
    span = requirement.span
    # Compile-time parameters are folded out of the condition, so the source line tells which ones took part.
    constants = [name for name in binding.constants if name in re.findall(r"\w+", span.text)]
    got = ", ".join(f"{name} = {binding.values[name]}" for name in [*names_in(requirement.condition), *constants])
    return f"{requirement.message}{f', got {got}' if got else ''}\n  {span.file}:{span.line}: {span.text.strip()}"


def backend_named(name: str) -> Backend:
    if name not in BACKENDS:
        raise ArgumentError(f"backend: expected one of {', '.join(BACKENDS)}, got {name!r}")
    return BACKENDS[name]


def is_installed(backend: str) -> bool:
    """Whether its toolchain is there, in a version that is known to work. Finding out may run a compiler."""
    try:
        BACKENDS[backend].toolchain()
    except ToolchainError:
        return False
    return BACKENDS[backend].is_tried()


def installed_backends() -> list[str]:
    return list(filter(is_installed, BACKENDS))


def pick_kernels(module: Module, name: str | None, file: str) -> list[Definition]:
    """The kernel with this name, or without a name all of them."""
    if not module.kernels:
        hint = "one starts as `kernel name(x: f32[N]) -> (y: f32[N]) {`"
        raise CompileError([Diagnostic(Span(file, 1, 1, 1, ""), "this file defines no kernel", hint)])
    if name is not None and name not in module.kernels:
        raise ArgumentError(f"{file} has no kernel called {name}, only {', '.join(module.kernels)}")
    return list(module.kernels.values()) if name is None else [module.kernels[name]]


def pick_kernel(module: Module, name: str | None, file: str) -> Definition:
    """The kernel with this name, or without a name the only one."""
    first, *others = pick_kernels(module, name, file)
    if others:
        raise ArgumentError(f"{file} defines several kernels, so name one of {', '.join(module.kernels)}")
    return first
