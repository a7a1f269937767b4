"""Checks a kernel's gradients in two steps: that the derived Programs are right, and that backends run them right."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.check import Definition
from dslc.conform.cases import Case
from dslc.conform.differences import Disagreement, compare_slopes
from dslc.conform.trial import REFERENCE, Subject, Verdict, describe, try_case
from dslc.derive import Derived, forward_of, pure
from dslc.derive.forward import Forward, differentiable
from dslc.dtypes import I64
from dslc.program.build import const, op, unnamed
from dslc.program.expr import Reduce
from dslc.program.ir import Program, Statement
from dslc.program.sorting import is_key, is_place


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
        passes = [backward.program(forward.unused_seeds(backward))]
        passes += [_with_settled_selections(forward)] if forward.saved else []
    except Exception as error:  # whatever deriving raises on a valid program is its failure
        return {REFERENCE: Verdict("fail", describe(error))}
    plain_case = replace(case, constants={}, absent=frozenset())
    verdicts = [try_case(Derived.of(definition.source, each), plain_case, subjects, device) for each in passes]
    verdicts.append({REFERENCE: rules})
    return {
        subject: min((each[subject] for each in verdicts if subject in each), key=_rank_of_status)
        for subject in verdicts[0]
    }


def _with_settled_selections(forward: Forward) -> Program:
    """A saved key or place may be anything if no point has its rank. Here it is 0 then, so that it can be compared."""

    def settled(store: Statement) -> Statement:
        node = unnamed(store.value)
        if store.tensor not in forward.saved or not (is_key(node) or is_place(node)):
            return store
        rank, count = node.values[1], Reduce(I64, "sum", node.axes, (const(1),), node.filter)
        return replace(store, value=op("where", op("and", op("ge", rank, 0), op("lt", rank, count)), node, 0))

    return replace(forward.program, statements=tuple(map(settled, forward.program.statements)))


def _rank_of_status(verdict: Verdict) -> int:
    return ("fail", "not run", "pass").index(verdict.status)


def _rules(program: Program, case: Case) -> Verdict:
    try:
        told = sum(compare_slopes(program, case.values, case.seed, data) for data in ("normal", "uniform"))
    except Disagreement as error:
        return Verdict("fail", str(error))
    return Verdict("pass") if told else Verdict("not run", "on this data, finite differences say nothing")
