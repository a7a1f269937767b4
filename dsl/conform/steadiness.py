"""Checks that reproducible results keep their bits: on each backend, in batches of any size, and from run to run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from dslc.check import Definition
from dslc.conform.arguments import as_passed, make_arguments
from dslc.conform.bounds import Bounds
from dslc.conform.cases import Case, NoCase, choose_case
from dslc.conform.compare import disagreement
from dslc.conform.sizes import unmet
from dslc.conform.trial import (
    Subject,
    Verdict,
    call_and_wait,
    describe,
    kernel_for,
    keywords_of,
    unavailable,
    uses_library,
)
from dslc.derive.sharding import Rule, sharding_rules
from dslc.program.expr import Tensor, Var, walk
from dslc.program.ir import Program
from dslc.reference.elementwise import torch_dtype
from dslc.runtime import Kernel
from dslc.runtime.printed import PrintedKernel

CASE = 1  # the kind with odd sizes
_BATCHES = {"cuda": (4096, 100, 1), "cpu": (40, 1)}
_RUNS = {"cuda": 20, "cpu": 1}
_BUDGETS = {"cuda": 1 << 22, "cpu": 1 << 13}  # points


def try_steadiness(
    definition: Definition, seed: int, pinned: Mapping[str, Any], subjects: Sequence[Subject], device: str
) -> dict[Subject, Verdict]:
    """Raises NoCase."""
    batches, verdicts = _Batches(definition, seed, pinned, device), {}
    for subject in subjects:
        try:
            verdicts[subject] = unavailable(subject.backend) or batches.verdict(subject)
        except IndexError as error:
            verdicts[subject] = Verdict("not run", f"the data of its batches are out of range: {error}")
        except Exception as error:  # whatever a backend raises on valid arguments is its failure
            verdicts[subject] = Verdict("fail", f"in batches, {describe(error)}")
    return verdicts


class _Batches:
    """A kernel without independent rows has one batch."""

    def __init__(self, definition: Definition, seed: int, pinned: Mapping[str, Any], device: str) -> None:
        choose = partial(choose_case, definition, CASE, seed, budget=_BUDGETS[device])
        self._definition, self._device, case = definition, device, choose(pinned)
        self._program = program = definition.program(case.constants, case.absent)
        self._cases, self._dims = [case], dict[str, int]()
        for rule in sharding_rules(program):
            if isinstance(size := rule.size, Var) and size.name not in pinned and _only_counts_rows(rule, program):
                with suppress(NoCase):
                    large = choose({**pinned, **case.constants, size.name: _BATCHES[device][0]})
                    cases = (replace(large, values={**large.values, size.name: rows}) for rows in _BATCHES[device])
                    self._cases = [each for each in cases if not unmet(program, each.values)]
                    self._size, self._dims = size.name, dict(rule.dims)
                    break
        self._arguments = make_arguments(program, self._cases[0].values, device, seed=seed, data="normal")
        self._firsts: dict[object, tuple[str, torch.Tensor]] = {}  # each with the run that gave it

    def verdict(self, subject: Subject) -> Verdict:
        kernel = kernel_for(self._definition, replace(self._cases[0], reproducible=True), self._device, subject)
        if self._device == "cpu" and uses_library(self._program):
            self._firsts.clear()  # each emulator has a math library of its own
        for number, case in enumerate(self._cases):
            for run in range(1, _RUNS[self._device] + 1):
                sizes = " ".join(f"{size.name}={case.values[size.name]}" for size in self._program.sizes)
                label = f"run {run} on {subject.backend} with {sizes}"
                for tensor, result in self._results(kernel, case).items():
                    key = tensor if tensor.name in self._dims else (tensor, number)
                    origin, first = self._firsts.setdefault(key, (label, result))
                    if message := _difference(tensor, result, self._rows(tensor.name, first, case)):
                        return Verdict("fail", f"{label} has other bits than {origin}: {message}")
        return Verdict("pass")

    def _rows(self, name: str, tensor: torch.Tensor, case: Case) -> torch.Tensor:
        return tensor.narrow(self._dims[name], 0, int(case.values[self._size])) if name in self._dims else tensor

    def _results(self, kernel: Kernel | PrintedKernel, case: Case) -> dict[Tensor, torch.Tensor]:
        program, layout = self._program, torch.contiguous_format
        given = {
            name: self._rows(name, each, case).clone(memory_format=layout) for name, each in self._arguments.items()
        }
        returned = call_and_wait(kernel, keywords_of(case) | as_passed(program, given), torch.device(self._device))
        outputs = zip(program.outputs, [returned] if len(program.outputs) == 1 else returned or (), strict=True)
        updated = {tensor: given[tensor.name] for tensor in program.interface if tensor.role == "inout"}
        return updated | {tensor: result.view(torch_dtype(tensor.dtype)) for tensor, result in outputs}


def _only_counts_rows(rule: Rule, program: Program) -> bool:
    """Whether a row's results owe nothing to the size of its batch."""
    tensors = (*program.interface, *program.temporaries)
    split = {tensor.shape[rule.dims[tensor.name]] for tensor in tensors if tensor.name in rule.dims}
    others = [size for t in tensors for dim, size in enumerate(t.shape) if dim != rule.dims.get(t.name)]
    roots = [expr for store in program.statements for expr in (*store.axes, *store.expressions)]
    return split == {rule.size} and rule.size not in walk(*others, *roots, stop=rule.indices.__contains__)


def _difference(tensor: Tensor, result: torch.Tensor, expected: torch.Tensor) -> str | None:
    if torch.equal(*(each.flatten().contiguous().view(torch.uint8) for each in (result, expected))):
        return None
    return disagreement(tensor.name, result, Bounds.of(expected.cpu(), tensor.dtype))  # which takes any NaN for another
