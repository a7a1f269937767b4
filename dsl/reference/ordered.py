"""The orders that `reproducible=True` fixes: of a `paired` Combiner, and of the terms of a colliding `+=`."""

import math

import torch
from torch import Tensor

from dslc.dtypes import DType
from dslc.operations import LIMB_BITS
from dslc.reference.monoids import Monoid, State


def _padded(monoid: Monoid, state: State, length: int) -> State:
    pairs = zip(state, monoid.identity, strict=True)
    return [torch.cat([item, start.expand(length - len(item), *item.shape[1:])]) for item, start in pairs]


def _joined(monoid: Monoid, earlier: State, later: State) -> State:
    return [item.expand(later[0].shape) for item in monoid.combine(earlier, later)]


def _levels(monoid: Monoid, state: State, points: int, *, reverse: bool = False) -> list[State]:
    """The points along the first dimension, the totals of their pairs, and so on up to those of the trees."""
    points = min(points, 1 << (len(state[0]) - 1).bit_length())
    state = _padded(monoid, state, math.ceil(len(state[0]) / points) * points)
    levels = [[item.flip(0) for item in state] if reverse else state]
    for _ in range(points.bit_length() - 1):
        levels.append(list(_joined(monoid, *([item[side::2] for item in levels[-1]] for side in (0, 1)))))
    return levels


def _running(monoid: Monoid, state: State) -> list[State]:
    """One by one, from the identity."""
    totals: list[State] = [[start.expand(state[0].shape[1:]) for start in monoid.identity]]
    for point in zip(*state, strict=True):
        totals.append(_joined(monoid, totals[-1], point))
    return totals


def stacked(states: list[State]) -> State:
    """Along a new first dimension."""
    items = torch.broadcast_tensors(*(item for state in states for item in state))  # type: ignore[no-untyped-call]
    count = len(states[0])
    return [torch.stack(items[at::count]) for at in range(count)]


def paired_total(monoid: Monoid, state: State, points: int) -> State:
    return _running(monoid, _levels(monoid, state, points)[-1])[-1]


def paired_prefixes(monoid: Monoid, state: State, points: int, *, reverse: bool, exclusive: bool) -> State:
    levels = _levels(monoid, state, points, reverse=reverse)
    before = stacked(_running(monoid, levels[-1])[:-1])
    for level in reversed(levels[:-1]):
        after_first = _joined(monoid, before, [item[::2] for item in level])
        before = [torch.stack(pair, 1).flatten(0, 1) for pair in zip(before, after_first, strict=True)]
    results = before if exclusive else _joined(monoid, before, levels[0])
    return [(item.flip(0) if reverse else item)[: len(state[0])] for item in results]


def fixed_point_totals(terms: Tensor, slots: Tensor, count: int, dtype: DType) -> Tensor:
    """For each of `count` slots, the sum of the terms that name it."""

    def totals(values: Tensor) -> Tensor:
        return values.new_zeros(count).index_add(0, slots, values)

    kept, least = LIMB_BITS * dtype.size // 4, math.frexp(torch.finfo(terms.dtype).tiny)[1]
    fractions, exponents = terms.double().nan_to_num(0, 0, 0).frexp()
    exponents = exponents.long().masked_fill(fractions == 0, least)
    tops = exponents.new_full((count,), least).scatter_reduce(0, slots, exponents, "amax")
    doubled = (fractions.abs() * 2.0 ** (kept + 1)).long() >> (tops[slots] - exponents).clamp(max=63)
    sizes, signs, mask = (doubled + 1) >> 1, fractions.sign().long(), (1 << LIMB_BITS) - 1
    low, high = totals(signs * (sizes & mask)), totals(signs * (sizes >> LIMB_BITS))
    whole = low.float() if kept == LIMB_BITS else (high + (low >> LIMB_BITS)).double() * 2.0**LIMB_BITS + (low & mask)
    powers = ((tops + 1022) << 52).view(torch.float64).to(terms.dtype)  # 2 ** (tops - 1)
    others = totals(terms.masked_fill(terms.isfinite(), 0))
    return torch.where(others == 0, whole * 2.0 ** (1 - kept) * powers, others)


def with_ordered_zeros(extremes: Tensor, old: Tensor, slots: Tensor, terms: Tensor, *, lowest: bool) -> Tensor:
    """The results of a `max=`, or with `lowest` of a `min=`, in which -0.0 counts as below 0.0."""
    had, has = ((each == 0) & (each.signbit() == lowest) for each in (old, terms))
    winning_zero = had.long().index_add(0, slots, has.long()) > 0
    return torch.where(extremes == 0, torch.where(winning_zero == lowest, -0.0, 0.0), extremes)
