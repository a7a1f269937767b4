"""Checks a kernel's gradients in two steps: that the derived Programs are right, and that backends run them right."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.check import Definition
from dslc.conform.cases import Case
from dslc.conform.differences import Disagreement, compare_slopes
from dslc.conform.trial import REFERENCE, Subject, Verdict, describe, try_case
from dslc.derive import Derived, forward_of, pure
from dslc.derive.forward import differentiable
from dslc.program.ir import Program


def has_gradients(program: Program) -> bool:
    written = (tensor for tensor in program.interface if tensor.role != "input")
    return bool(differentiable(program)) and any(tensor.dtype.is_float for tensor in written)


def try_gradients(
    definition: Definition, case: Case, subjects: Sequence[Subject], device: str
) -> dict[Subject, Verdict]:
    """Verdicts for the reference, which answers for the rules too, and for `subjects`."""
    program = definition.steered_program(case.constants, case.absent)
    if not has_gradients(program):
        return {}
    try:
        program = pure(program)
        rules = _rules(program, case)
        forward = forward_of(program)
        backward = forward.backward(differentiable(program))
        passes = [backward.program(forward.unused_seeds(backward)), *[forward.program] * bool(forward.saved)]
    except Exception as error:  # whatever deriving raises on a valid program is its failure
        return {REFERENCE: Verdict("fail", describe(error))}
    plain_case = replace(case, constants={}, absent=frozenset())
    verdicts = [try_case(Derived.of(definition.source, each), plain_case, subjects, device) for each in passes]
    verdicts.append({REFERENCE: rules})
    return {
        subject: min((each[subject] for each in verdicts if subject in each), key=_goodness) for subject in verdicts[0]
    }


def _goodness(verdict: Verdict) -> int:
    return ("fail", "not run", "pass").index(verdict.status)


def _rules(program: Program, case: Case) -> Verdict:
    try:
        told = sum(compare_slopes(program, case.values, case.seed, data) for data in ("normal", "uniform"))
    except Disagreement as error:
        return Verdict("fail", str(error))
    return Verdict("pass") if told else Verdict("not run", "on this data, finite differences say nothing")
