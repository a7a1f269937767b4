"""Both backends' own maximum drops NaN. It will do where a NaN term spoils the row's results in any case."""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import NamedTuple, TypeGuard

from dslc.backends.tidying import conditions_in, definitions_of, with_bodies
from dslc.dtypes import BOOL, F32
from dslc.program.expr import TRUE, Const, Expr, Op, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body

_KEEP_NAN = {"abs", "add", "cast", "div", "fma", "mul", "neg", "sub"}
_KEEP_NAN |= {"exp", "exp2", "log", "log2", "rough_exp2", "rsqrt", "sqrt"}


class _Nan(NamedTuple):
    """Where a value is sure to be NaN: at the NaN term's own position or in its whole row, as far as `masks` hold."""

    in_row: bool
    masks: frozenset[Expr] = frozenset()


def with_own_extremes(kernel: ir.Kernel) -> ir.Kernel:
    """As in softmax, whose sum of exponentials is NaN with or without a NaN maximum."""
    kernel = with_bodies(kernel, _testing_plainly)
    for at, step in enumerate(kernel.body):
        if not _is_float_extreme(step) or step.each_thread or step.into:
            continue
        if _excludes_nan(step.values[0], kernel) or _may_drop(step, kernel):
            kernel = replace(kernel, body=(*kernel.body[:at], _dropping_nan(step), *kernel.body[at + 1 :]))
    return kernel


def _is_float_extreme(step: ir.Instruction) -> TypeGuard[ir.TileReduce]:
    operation = step.function.sole_operation if isinstance(step, ir.TileReduce) else None
    return operation is not None and operation.name in ("max", "min") and operation.dtype == F32


def _dropping_nan(reduce: ir.TileReduce) -> ir.TileReduce:
    operation = reduce.function.sole_operation
    assert operation
    own = Op(F32, f"f{operation.name}", operation.args)
    return replace(reduce, function=replace(reduce.function, body=(), results=(own,)))


def _testing_plainly(body: Body) -> Iterator[ir.Instruction]:
    """A thread's extreme that only chooses how to divide may pass over NaN, whose quotient is NaN either way."""
    divisions = [step for step in body if isinstance(step, ir.If) and step.merged]
    definitions: dict[Expr, Expr] = {step.result: step.value for step in body if isinstance(step, ir.Let)}
    tests = (test for step in divisions for test in conditions_in(step.condition, definitions))
    tested = {operand for test in tests for operand in test.children}
    tested.difference_update(*(walking.values_in(step.body) for step in divisions))  # the divisors
    changed = []
    for step in reversed(body):
        if _is_float_extreme(step) and step.each_thread and step.results[0] in tested:
            tested.update(step.values)
            step = _dropping_nan(step)
        changed.append(step)
    return reversed(changed)


def _excludes_nan(term: Expr, kernel: ir.Kernel) -> bool:
    definitions = definitions_of(kernel)
    match definitions.get(term, term):
        case Op(name="where", args=(test, Const(value=instead), value)):
            return definitions.get(test, test) == Op(BOOL, "isnan", (value,)) and not math.isnan(instead)
    return False


def _may_drop(reduce: ir.TileReduce, kernel: ir.Kernel) -> bool:
    definitions, [top], [term] = definitions_of(kernel), reduce.results, reduce.values
    mask = TRUE
    if isinstance(term, Op) and term.name == "where" and isinstance(term.args[2], Const):
        mask, term, _ = term.args
    counted = conditions_in(mask, definitions)
    # What is NaN if the extreme keeps it, and what is if the extreme drops it.
    spreads = [_Spread({seed: _Nan(seed == top)}, reduce.axis, counted, kernel) for seed in (top, term)]
    affected: set[Expr] = {top}
    for step in walking.instructions(kernel.body):
        is_affected = not affected.isdisjoint(walk(*walking.operands(step)))
        if isinstance(step, ir.Store) and is_affected:
            if not affected.isdisjoint(walk(step.access.offset, step.access.mask)):
                return False
            masks = conditions_in(step.access.mask, definitions)
            nans = (spread(arm) for arm in _affected_arms(step.value, affected, definitions) for spread in spreads)
            if not all(nan and nan.in_row and nan.masks <= masks for nan in nans):
                return False
        elif not _is_plain(step) and (is_affected or isinstance(step, ir.Loop)):
            return False
        if is_affected or (isinstance(step, ir.If) and step.merged):
            affected.update(walking.results(step))
    return True


def _affected_arms(value: Expr, affected: Set[Expr], definitions: Mapping[Expr, Expr]) -> set[Expr]:
    """What a stored value may be, of that which the extreme affects. It must not affect the choice."""
    if affected.isdisjoint(walk(value)):
        return set()
    match definitions.get(value, value):
        case Op(name="cast", args=(wide,)) if value.dtype.is_float:
            return _affected_arms(wide, affected, definitions)
        case Op(name="where", args=(test, chosen, Const())) if affected.isdisjoint(walk(test)):
            return _affected_arms(chosen, affected, definitions)
    return {value}


def _is_plain(step: ir.Instruction) -> bool:
    """Whether it only computes values."""
    if isinstance(step, ir.If):
        return all(isinstance(inner, ir.Let) for inner in (*step.body, *step.otherwise))
    return isinstance(step, ir.Let | ir.TileReduce | ir.Comment)


class _Spread:
    def __init__(
        self, seeds: dict[Expr, _Nan | None], axis: ir.Axis, counted: frozenset[Expr], kernel: ir.Kernel
    ) -> None:
        """A NaN term lies along `axis`, where the conditions `counted` hold."""
        self._known, self._axis, self._counted = seeds, axis, counted
        self._definitions = definitions_of(kernel)
        self._steps: Mapping[Expr, ir.Instruction] = {
            result: step for step in walking.instructions(kernel.body) for result in walking.results(step)
        }

    def __call__(self, value: Expr) -> _Nan | None:
        if value not in self._known:
            self._known[value] = self._find(value) if value.dtype.is_float else None
        return self._known[value]

    def _find(self, value: Expr) -> _Nan | None:
        match value, self._steps.get(value):
            case Op(name="where", args=(mask, chosen, _)), _ if nan := self(chosen):
                return nan._replace(masks=nan.masks | conditions_in(mask, self._definitions))
            case Op(name=name, args=args), _ if name in _KEEP_NAN:
                return max(filter(None, map(self, args)), key=lambda nan: (nan.in_row, -len(nan.masks)), default=None)
            case _, ir.Let(value=definition):
                return self(definition)
            case _, ir.If(merged=merged):
                first, second = next((self(m.if_true), self(m.if_false)) for m in merged if m.value == value)
                return first and second and _Nan(first.in_row and second.in_row, first.masks | second.masks)
            case _, ir.TileReduce() as total:
                return self._of_sum(total)
        return None

    def _of_sum(self, total: ir.TileReduce) -> _Nan | None:
        operation = total.function.sole_operation
        if not operation or operation.name != "add" or total.axis != self._axis or total.each_thread or total.into:
            return None
        if not (nan := self(total.values[0])):
            return None
        along = {mask for mask in nan.masks if self._axis in ir.axes_in(mask)}
        return _Nan(True, nan.masks - along) if along <= self._counted else None
