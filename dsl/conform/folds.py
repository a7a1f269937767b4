"""Reductions and scans on Bounds: monoids whose results hold whatever order a backend combines the points in."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dslc.conform.arithmetic import FUNCTION_ULPS, operate
from dslc.conform.bounds import Bounds, epsilon, hull, least_normal
from dslc.dtypes import BOOL, F64, I64, DType
from dslc.program.expr import Combiner, Op, walk
from dslc.reference.monoids import OPERATION_OF, Monoid, State, combine_with, compose_affine, identity_of

_ROUNDING = ("add", "sub", "mul", "div", "fma")


def neutral(how: str | Combiner, dtype: DType) -> list[Bounds]:
    """The operands of a point that changes nothing. A mean and an argmax have a last one that counts the point."""
    match how:
        case Combiner():
            return [Bounds.of(value.value, value.dtype) for value in how.identity]
        case "mean":
            return [Bounds.of(0, dtype), Bounds.of(0, I64)]
        case "argmax" | "argmin":
            return [Bounds.of(identity_of(how[3:], dtype), dtype), Bounds.of(-1, I64), Bounds.of(0, I64)]
        case "logsumexp":
            return [Bounds.of(-math.inf, dtype)]
        case "linrec":
            return [Bounds.of(1, dtype), Bounds.of(0, dtype), Bounds.of(0, dtype)]
    return [Bounds.of(identity_of(OPERATION_OF[how], dtype), dtype)]


def bounding(
    how: str | Combiner, dtype: DType, item: int = 0, *, ordered: bool = False, flushes: bool = False
) -> Monoid:
    """`lift` takes operands like `neutral`'s, and `finish` gives Bounds. An atomic sum `flushes` subnormals."""
    zero = neutral(how, dtype)
    match how:
        case Combiner() if how.recurrent:
            return _of_bounds(
                zero, lambda a, b: combine_with(how, (a, b), lambda c: Bounds.of(c.value, c.dtype), operate), item
            )
        case Combiner():
            return _user_defined(how, zero, item)
        case "mean":
            return _mean(bounding("sum", dtype, ordered=ordered), bounding("sum", I64))
        case "argmax" | "argmin":
            return _of_bounds(zero, lambda a, b: _first_best(how[3:], a, b), 1)
        case "logsumexp":
            return _logsumexp(dtype)
        case "linrec" if dtype.is_float:
            return _linrec(dtype)
        case "linrec":
            return _integer_linrec(zero)
        case "sum" if dtype.is_float and not ordered:
            return _sum(dtype, flushes)
        case "prod" if dtype.is_float and not ordered:
            return _product(dtype)
    return _of_bounds(zero, lambda a, b: [operate(OPERATION_OF[how], dtype, a[0], b[0])])


def any_one(dtype: DType) -> Monoid:
    """For stores that collide."""
    return _of_bounds([Bounds.anything(dtype)], lambda a, b: [hull(a[0], b[0])])


def _flat(items: Sequence[Bounds]) -> State:
    return [part for item in items for part in item]


def _bounds_of_items(state: State, like: Sequence[Bounds]) -> list[Bounds]:
    return [Bounds(item.dtype, *state[3 * number : 3 * number + 3]) for number, item in enumerate(like)]


def _of_bounds(
    zero: list[Bounds], combine: Callable[[list[Bounds], list[Bounds]], list[Bounds]], item: int = 0
) -> Monoid:
    """For a function whose result does not depend on the order, or whose order is fixed."""
    return Monoid(
        _flat(zero),
        lambda a, b: _flat(combine(_bounds_of_items(a, zero), _bounds_of_items(b, zero))),
        lambda *operands: _flat(operands),
        lambda *state: _bounds_of_items(state, zero)[item],
    )


def _itemwise(*functions: Callable[[Tensor, Tensor], Tensor]) -> Callable[[State, State], State]:
    return lambda a, b: [function(x, y) for function, x, y in zip(functions, a, b, strict=True)]


def _first_best(extreme: str, earlier: list[Bounds], later: list[Bounds]) -> list[Bounds]:
    def test(name: str, *args: Bounds) -> Bounds:
        return operate(name, BOOL, *args)

    (old, old_index, had), (new, new_index, has) = earlier, later
    wins = test("gt" if extreme == "max" else "lt", new, old)
    if old.dtype.is_float:
        wins = test("or", wins, test("and", test("isnan", new), test("not", test("isnan", old))))
    wins = test("or", wins, test("gt", has, had))
    index = operate("where", I64, wins, new_index, old_index)
    return [operate(extreme, old.dtype, old, new), index, operate("max", I64, had, has)]


def _integer_linrec(zero: list[Bounds]) -> Monoid:
    def step(factor: Bounds, value: Bounds, addend: Bounds) -> Bounds:
        return operate("add", value.dtype, operate("mul", value.dtype, factor, value), addend)

    pairs = _of_bounds(zero[:2], lambda a, b: [operate("mul", a[0].dtype, a[0], b[0]), step(b[0], a[1], b[1])], 1)
    return Monoid(pairs.identity, pairs.combine, lambda a, b, initial: pairs.lift(a, step(a, initial, b)), pairs.finish)


def _mean(total: Monoid, count: Monoid) -> Monoid:
    cut = len(total.identity)

    def finish(*state: Tensor) -> Bounds:
        value = total.finish(*state[:cut])
        return operate("div", value.dtype, value, operate("cast", value.dtype, count.finish(*state[cut:])))

    return Monoid(
        [*total.identity, *count.identity],
        lambda a, b: [*total.combine(a[:cut], b[:cut]), *count.combine(a[cut:], b[cut:])],
        lambda value, one: [*total.lift(value), *count.lift(one)],
        finish,
    )


def _growth(roundings: Tensor, dtype: DType) -> Tensor:
    """The relative error of this many roundings in `dtype`, and of those in f64 that go into the bounds."""
    return torch.expm1(roundings.clamp(min=0).double() * (epsilon(dtype) / 2 + 2 * epsilon(F64)))


def _within(dtype: DType, lo: Tensor, hi: Tensor, nan: Tensor, lost: Tensor, only_nan: Tensor) -> Bounds:
    result = Bounds.around(dtype, lo, hi, nan).with_both_zeros(torch.tensor(True))
    return result.lost(lost).unless(only_nan, Bounds.of(math.nan, dtype))


def _lowest_bit(values: Tensor) -> Tensor:
    fraction, exponent = torch.frexp(values)
    digits = (fraction * 2.0**53).long()
    return torch.where(values == 0, math.inf, (digits & -digits).double() * 2.0**-53 * 2.0 ** exponent.double())


def _sum(dtype: DType, flushes: bool) -> Monoid:
    """The error is relative to the sum of the magnitudes, and none where every partial sum is representable."""

    def lift(term: Bounds) -> State:
        certain_special = ~term.spread & ~term.lo.isfinite()
        finite = term.unless(certain_special, Bounds.of(0, dtype))
        unit = torch.where(finite.lo == finite.hi, _lowest_bit(finite.lo), 0)
        special = torch.where(certain_special, term.lo, 0)
        return finite.lo, finite.hi, finite.magnitude, (finite.magnitude != 0).long(), special, unit, term.nan

    def finish(
        lo: Tensor, hi: Tensor, size: Tensor, terms: Tensor, special: Tensor, unit: Tensor, nan: Tensor
    ) -> Bounds:
        error = torch.where(size * epsilon(dtype) < 2 * unit, 0, size * _growth(terms - 1, dtype))
        if flushes:
            error = error + torch.where(unit < least_normal(dtype), 2 * terms.double() * least_normal(dtype), 0)
        lo, hi = torch.where(special == 0, lo - error, special), torch.where(special == 0, hi + error, special)
        return _within(dtype, lo, hi, nan, ~(size + error <= dtype.largest), special.isnan())

    combine = _itemwise(*[torch.add] * 5, torch.minimum, torch.logical_or)
    return Monoid(lift(Bounds.of(0, dtype)), combine, lift, finish)


def _middle(value: Bounds) -> Tensor:
    return torch.where(value.spread, value.lo / 2 + value.hi / 2, value.lo)


def _product(dtype: DType) -> Monoid:
    """`peak` bounds every partial product, and so says whether one can overflow and what an underflow can cost."""

    def lift(factor: Bounds) -> State:
        size, counts = factor.magnitude, (factor.lo != 1) | (factor.hi != 1)
        kinds = factor.nan, factor.only_nan, size == 0, factor.nan | size.isinf()
        return _middle(factor), size, size.clamp(min=1), counts.long(), *kinds

    def finish(*state: Tensor) -> Bounds:
        middle, size, peak, terms, nan, only_nan, has_zero, not_finite = state
        middle, size, peak = (torch.where(has_zero & ~not_finite, 0, item) for item in (middle, size, peak))
        underflow = terms.double() * least_normal(dtype) * epsilon(dtype) * peak
        error = size - middle.abs() + size * _growth(terms, dtype) + underflow
        return _within(dtype, middle - error, middle + error, nan, ~(peak < dtype.largest / 2), only_nan)

    combine = _itemwise(*[torch.mul] * 3, torch.add, *[torch.logical_or] * 4)
    return Monoid(lift(Bounds.of(1, dtype)), combine, lift, finish)


def _logsumexp(dtype: DType) -> Monoid:
    def lift(term: Bounds) -> State:
        return term.lo, term.hi, (term.hi != -math.inf).long(), term.nan

    def finish(lo: Tensor, hi: Tensor, terms: Tensor, nan: Tensor) -> Bounds:
        def error(end: Tensor) -> Tensor:
            return torch.where(end.isinf(), 0, FUNCTION_ULPS * epsilon(dtype) * (end.abs() / 2 + terms / 2 + 2))

        return Bounds.around(dtype, lo - error(lo), hi + error(hi), nan)

    combine = _itemwise(torch.logaddexp, torch.logaddexp, torch.add, torch.logical_or)
    return Monoid(lift(Bounds.of(-math.inf, dtype)), combine, lift, finish)


def _linrec(dtype: DType) -> Monoid:
    """Three recurrences: on the values, on their magnitudes, and on magnitudes grown by each step's roundings.

    The last two differ by the error. `initial` is 0 except where a scan starts. `gain` bounds the products of factors,
    and `live_gain` those from the first term on that may not be 0, which are all that can overflow to any effect.
    """
    rest = _itemwise(torch.mul, torch.add, torch.logical_or, torch.logical_or, torch.logical_and, torch.logical_or)

    def lift(factor: Bounds, addend: Bounds, initial: Bounds) -> State:
        a, b, first = _middle(factor), _middle(addend), _middle(initial)
        grown_a = factor.magnitude * (1 + 6 * epsilon(dtype))
        grown_b = (grown_a * initial.magnitude + addend.magnitude) * (1 + 32 * epsilon(dtype))
        gain, live = grown_a.clamp(min=1), grown_b != 0
        return (
            *(a, a * first + b, a.abs(), (a * first).abs() + b.abs(), grown_a, grown_b),
            *(gain, grown_b + 1),
            factor.nan | addend.nan | initial.nan,
            factor.only_nan | addend.only_nan | initial.only_nan,
            *(grown_a.isfinite(), live, torch.where(live, gain, 1)),
        )

    def combine(a: State, b: State) -> State:
        (*_, a_live, a_live_gain), (gain, *_, finite, _, live_gain) = a, b[6:]
        recurrences = (item for at in (0, 2, 4) for item in compose_affine(a[at:], b[at:], finite))
        return [*recurrences, *rest(a[6:-1], b[6:-1]), torch.where(a_live, a_live_gain * gain, live_gain)]

    def finish(*state: Tensor) -> Bounds:
        _, middle, _, size, _, grown, _, total, nan, only_nan, _, _, live_gain = state
        peak = live_gain * total
        error = grown - size + peak * (4 * least_normal(dtype) * epsilon(dtype))
        return _within(dtype, middle - error, middle + error, nan, ~(peak < dtype.largest / 2), only_nan)

    return Monoid(lift(*neutral("linrec", dtype)), combine, lift, finish)


def _user_defined(combiner: Combiner, zero: list[Bounds], item: int) -> Monoid:
    """Nothing is known of how the function's errors grow, so each rounding gets the room that a sum's would need.

    It is taken to be associative on ordinary numbers only: a NaN, or with float arithmetic a huge value, loses all.
    """
    rounds = any(
        isinstance(node, Op) and node.dtype.is_float and node.name in _ROUNDING for node in walk(*combiner.results)
    )

    def extraordinary(items: Sequence[Bounds]) -> Tensor:
        found = torch.tensor(False)
        for value, identity in zip(items, zero, strict=True):
            found = found | value.nan
            if rounds and value.dtype.is_float:
                found = found | (
                    (value.magnitude > value.dtype.largest**0.25) & (value.undecided | (value.lo != identity.lo))
                )
        return found

    def combine(a: State, b: State) -> State:
        points = a[-1] + b[-1]

        def loosely(name: str, dtype: DType, *args: Bounds) -> Bounds:
            result = operate(name, dtype, *args)
            if not (dtype.is_float and name in _ROUNDING):
                return result
            size = result.magnitude + (0 if name in ("mul", "div") else args[-1].magnitude)
            error = (size.nan_to_num(0, 0) + least_normal(dtype) ** 0.5) * (4 + points) * epsilon(dtype)
            return Bounds.around(dtype, result.lo - error, result.hi + error, result.nan)

        sides = _bounds_of_items(a, zero), _bounds_of_items(b, zero)
        results = combine_with(combiner, sides, lambda node: Bounds.of(node.value, node.dtype), loosely)
        return *_flat(results), a[-2] | b[-2] | extraordinary(results), points

    def lift(*operands: Bounds) -> State:
        return *_flat(operands), extraordinary(operands), torch.tensor(1.0, dtype=torch.float64)

    return Monoid(lift(*zero), combine, lift, lambda *state: _bounds_of_items(state, zero)[item].lost(state[-2]))
