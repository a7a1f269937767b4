"""Reductions and scans as associative functions on tuples of tensors. The order of the points is always kept."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dslc.dtypes import BOOL, I64, DType, Number
from dslc.program.expr import Argument, Combiner, Const, Expr, Named, Op, walk
from dslc.reference.elementwise import apply, constant
from dslc.reference.shapes import broadcast_shapes

State = Sequence[Tensor]
Combine = Callable[[State, State], State]

# The reductions that repeat one operation.
OPERATION_OF = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "any": "or", "all": "and"}


@dataclass(frozen=True)
class Monoid:
    """`lift` makes a point's state from its operands, and `finish` the result from the combined state."""

    identity: State
    combine: Combine
    lift: Callable[..., State] = lambda *operands: operands
    finish: Callable[..., Any] = lambda first, *_: first


def identity_of(operation: str, dtype: DType) -> Number:
    if operation in ("max", "min"):
        lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.smallest, dtype.largest)
        return lowest if operation == "max" else highest
    return operation in ("mul", "and")


def monoid_for(how: str | Combiner, dtype: DType, item: int, device: torch.device, *, ordered: bool) -> Monoid:
    """`dtype` is the first operand's. The argmax and argmin take the index as a second one."""

    def scalar(value: Number, of: DType = dtype) -> Tensor:
        return constant(value, of, device)

    match how:
        case Combiner():
            return Monoid(
                [scalar(value.value, value.dtype) for value in how.identity],
                lambda a, b: combine_with(how, (a, b), lambda node: scalar(node.value, node.dtype), apply),
                finish=lambda *items: items[item],
            )
        case "mean":
            return Monoid(
                (scalar(0), scalar(0, I64)),
                lambda a, b: (a[0] + b[0], a[1] + b[1]),
                lambda value: (value, scalar(1, I64)),
                lambda total, count: total / count.to(total.dtype),
            )
        case "argmax" | "argmin":
            return Monoid(
                (scalar(0), scalar(-1, I64), scalar(False, BOOL)),
                lambda a, b: _first_best(a, b, torch.gt if how == "argmax" else torch.lt),
                lambda value, index: (value, index, scalar(True, BOOL)),
                lambda value, index, found: index,
            )
        case "logsumexp":
            return Monoid(
                (scalar(-math.inf).double(),),
                lambda a, b: (torch.logaddexp(a[0], b[0]),),
                lambda value: (value.double(),),
                lambda total: apply("cast", dtype, total),
            )
        case "linrec":
            return Monoid(
                (scalar(1), scalar(0), scalar(True, BOOL)),
                lambda a, b: (*compose_affine(a, b, b[2]), a[2] & b[2]),
                lambda factor, value: (factor, value, factor.isfinite()),
                lambda factor, value, finite: value,
            )
        case "prod" if dtype.is_float and not ordered:
            return Monoid(
                (scalar(1), scalar(False, BOOL), scalar(True, BOOL)),
                lambda a, b: (a[0] * b[0], a[1] | b[1], a[2] & b[2]),
                lambda factor: (factor, factor == 0, factor.isfinite()),
                lambda total, has_zero, finite: total.masked_fill(has_zero & finite & total.isnan(), 0),
            )
    operation = OPERATION_OF[how]
    return Monoid((scalar(identity_of(operation, dtype)),), lambda a, b: (apply(operation, dtype, a[0], b[0]),))


def combine_with(
    combiner: Combiner, sides: Sequence[Sequence[Any]], literal: Callable[[Const], Any], operate: Callable[..., Any]
) -> list[Any]:
    values: dict[Expr, Any] = {}
    for node in walk(*combiner.results):
        match node:
            case Argument():
                values[node] = sides[node.side][node.item]
            case Const():
                values[node] = literal(node)
            case Named():
                values[node] = values[node.value]
            case Op():
                values[node] = operate(node.name, node.dtype, *[values[arg] for arg in node.args])
    return [values[result] for result in combiner.results]


def compose_affine(earlier: State, later: State, finite: Tensor) -> State:
    """Where the later factors are all `finite`, a zero stays one, even if their product has overflowed."""
    factor, carried = (
        torch.where((item == 0) & finite & ~later[0].isfinite(), 0, item * later[0]) for item in earlier[:2]
    )
    return factor, carried + later[1]


def _first_best(earlier: State, later: State, beats: Callable[[Tensor, Tensor], Tensor]) -> State:
    (old, _, had), (new, _, has) = earlier, later
    return choose(has & (~had | beats(new, old) | (new.isnan() & ~old.isnan())), later, earlier)


def choose(condition: Tensor, chosen: State, other: State) -> State:
    return [apply("where", BOOL, condition, a, b) for a, b in zip(chosen, other, strict=True)]


def to_front(state: State, dim: int, length: int) -> State:
    """The items in one shape, with the (negative) dimension `dim`, of this length, moved to the front."""
    shape = broadcast_shapes((length, *[1] * (-dim - 1)), *[item.shape for item in state])
    return [item.expand(shape).movedim(dim, 0) for item in state]


def _part(state: State, part: slice | int) -> State:
    return [item[part] for item in state]


def _combine(combine: Combine, earlier: State, later: State) -> State:
    """With results in the operands' shape, which an item that is a constant would lack."""
    return [item.expand(later[0].shape) for item in combine(earlier, later)]


def _pairs(combine: Combine, state: State) -> State:
    return _combine(combine, _part(state, slice(0, -1, 2)), _part(state, slice(1, None, 2)))


def fold(combine: Combine, state: State) -> State:
    """Combines pairwise along the first dimension, which is not empty."""
    if len(state[0]) == 1:
        return _part(state, 0)
    paired = fold(combine, _pairs(combine, state))
    return combine(paired, _part(state, -1)) if len(state[0]) % 2 else paired


def stepwise(monoid: Monoid, points: State, *, reverse: bool) -> list[State]:
    """The state at each point of the first dimension, taking them one by one from the identity."""
    state, states, order = monoid.identity, [], slice(None, None, -1 if reverse else 1)
    for point in list(zip(*points, strict=True))[order]:
        states.append(state := _combine(monoid.combine, state, point))
    return states[order]


def prefixes(combine: Combine, state: State, starts: Tensor) -> State:
    """The inclusive scan along the first dimension, begun afresh where `starts` holds."""

    def segmented(earlier: State, later: State) -> State:
        return earlier[0] | later[0], *choose(later[0], later[1:], combine(earlier[1:], later[1:]))

    return _scan(segmented, [starts, *state])[1:] if starts[1:].any() else _scan(combine, state)


def _scan(combine: Combine, state: State) -> State:
    length = len(state[0])
    if length <= 1:
        return state
    odd = _scan(combine, _pairs(combine, state))
    even = _combine(combine, _part(odd, slice((length - 1) // 2)), _part(state, slice(2, None, 2)))
    results = [item.clone() for item in state]
    for result, at_odd, at_even in zip(results, odd, even, strict=True):
        result[1::2], result[2::2] = at_odd, at_even
    return results
