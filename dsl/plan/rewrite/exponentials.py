"""A maximum or a logsumexp, and the sums of exponentials below it, take one pass.

The pass keeps sums that are relative to the greatest value so far, and rescales them when that rises. A weight
other than the value itself keeps its own pass, since sums that are not yet normalized could overflow with it.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

from dslc.plan.analysis.statistics import Statistic, Statistics, takes_one_pass
from dslc.plan.context import Context
from dslc.program.build import const, op
from dslc.program.combiners import exponential_sum, items, simple
from dslc.program.expr import Const, Expr, Index, Op, Read, Reduce, rewriter, walk
from dslc.program.ir import Statement

_EXTRA_INSTRUCTIONS = 4  # of a point, for rescaling
_BASES = {"exp": math.log2(math.e), "exp2": 1.0}


@dataclass(frozen=True)
class _Sum:
    """The sum of `share * weight`, where `share` is `exp2(rate * (v - top))` times what all points have in common."""

    top: Statistic
    rate: Expr  # over the indices of the top's own statement
    share: Expr
    weight: Expr | None  # v, less what all points have in common
    negated: bool


def merge_exponentials(statements: list[Statement], context: Context) -> list[Statement]:
    statistics = Statistics(statements, context)
    families: dict[Statement, dict[Statement, _Sum]] = defaultdict(dict)
    for store, node in statistics.sums():
        if found := _sum_of(node, statistics):
            family = families[found.top.store]
            alike = all(other.rate == found.rate for other in family.values())
            if alike and takes_one_pass(store, node, _EXTRA_INSTRUCTIONS, context):
                family[store] = found
    result = {store: [store] for store in statements}
    for family in filter(None, families.values()):
        result |= _in_one_pass(family, statements, context)
    return [new for store in statements for new in result[store]]


def _sum_of(node: Reduce, statistics: Statistics) -> _Sum | None:
    factors, negated = _factors(statistics.spelled_out(node.values[0]))
    for share, *others in permutations(factors):
        weight = others[0] if others else None
        power, divided = _undivided(share, node, statistics)
        if not (isinstance(power, Op) and power.name in _BASES):
            continue
        gap, rate = _unscaled(power.args[0], const(_BASES[power.name], node.dtype), node)
        if not (isinstance(gap, Op) and gap.name == "sub" and (top := _top_of(gap.args[1], node, statistics))):
            continue
        is_logsumexp = gap.args[1] != top.read
        if gap.args[0] != top.value or top.value.free.isdisjoint(node.axes):
            continue
        if is_logsumexp and rate != const(_BASES["exp"], node.dtype):
            continue
        # Rescaling costs accuracy in the small terms, which a weight may favour. Normalizing allows for more than that.
        if weight is None or ((divided or is_logsumexp) and _rate_of_decay(rate) and _is_level(weight, gap)):
            own_rate = _in_own_terms(rate, top)
            return None if own_rate is None else _Sum(top, own_rate, share, weight, negated)
    return None


def _factors(term: Expr) -> tuple[list[Expr], bool]:
    """The term, or the two factors that it is a product of, without signs. Then whether those make it negative."""

    def unsigned(part: Expr) -> tuple[Expr, bool]:
        return (part.args[0], True) if isinstance(part, Op) and part.name == "neg" else (part, False)

    term, negated = unsigned(term)
    parts = [*map(unsigned, term.args)] if isinstance(term, Op) and term.name == "mul" else [(term, False)]
    return [factor for factor, _ in parts], (negated + sum(sign for _, sign in parts)) % 2 == 1


def _undivided(share: Expr, node: Reduce, statistics: Statistics) -> tuple[Expr, bool]:
    """`power` for `power / sum(power)`, and whether it was so divided."""
    if isinstance(share, Op) and share.name == "div":
        total = statistics.find(share.args[1], simple("sum", node.dtype), node)
        if total and total.value == share.args[0]:
            return total.value, True
    return share, False


def _unscaled(exponent: Expr, rate: Expr, node: Reduce) -> tuple[Expr, Expr]:
    """Moves a factor or a divisor that all points have in common from the exponent to the rate."""
    if isinstance(exponent, Op) and exponent.name in ("mul", "div"):
        for inner, factor in (exponent.args, exponent.args[::-1])[: 1 if exponent.name == "div" else 2]:
            if factor.free.isdisjoint(node.axes):
                return inner, op(exponent.name, rate, factor)
    return exponent, rate


def _top_of(shift: Expr, node: Reduce, statistics: Statistics) -> Statistic | None:
    """The maximum, if `shift` is that or the logsumexp that it is part of."""
    match shift:
        case Op(name="add", args=(first, Op(name="log", args=(second,)))):
            top, total = (statistics.find(part, exponential_sum(node.dtype), node) for part in (first, second))
            if top and total and items(top.node) == [top.node, total.node] and top.store.axes == total.store.axes:
                return top if top.read.subscripts == total.read.subscripts else None
    return statistics.find(shift, simple("max", node.dtype), node)


def _rate_of_decay(rate: Expr) -> float | None:
    """The rate, if lower values certainly have smaller shares, and the lowest have none."""
    return rate.value if isinstance(rate, Const) and 2**-64 < rate.value < 2**64 else None


def _is_level(weight: Expr, gap: Op) -> bool:
    """Whether a weight is the value itself, its gap, or the logarithm of its share."""
    match weight:
        case Op(name="sub", args=(inner, Op(name="log") as offset)) if inner == gap:
            return offset.free <= gap.args[1].free
    return weight in (gap, gap.args[0])


def _in_own_terms(rate: Expr, top: Statistic) -> Expr | None:
    """The rate as the top's statement can compute it, if it can."""
    pairs = zip(top.read.subscripts, top.store.axes, strict=True)
    own: dict[Expr, Expr] = {at: axis for at, axis in pairs if isinstance(at, Index) and at.children == axis.children}
    ready = not any(isinstance(part, Read) and part.version for part in walk(rate))
    return rewriter(lambda node: node, own)(rate) if ready and rate.free <= own.keys() else None


def _in_one_pass(
    family: Mapping[Statement, _Sum], statements: list[Statement], context: Context
) -> dict[Statement, list[Statement]]:
    """What replaces the top's statement, that of its logsumexp's total if it has one, and those of the sums."""
    first = next(iter(family.values()))
    origin, old, rate = first.top.store, first.top.node, first.rate
    value, zero, one = old.values[0], const(0, old.dtype), const(1, old.dtype)
    terms: dict[str, Expr] = {"scaled": one}
    if any(each.weight for each in family.values()):
        terms |= {"depth": zero, "lowest": value}
    if not _rate_of_decay(rate):
        terms |= {"rate": rate, "lowest": value}
    how = exponential_sum(old.dtype, _rate_of_decay(rate), depths="depth" in terms)
    largest, *parts = items(replace(old, how=how, values=(value, *terms.values())))
    stored = [
        context.stored(f"{origin.tensor.name}_{name}", part, origin.axes, origin)
        for name, part in zip(terms, parts, strict=True)
        if name != "rate"
    ]
    result = {origin: [replace(origin, value=largest), *(store for store, _ in stored)]}
    for store in statements:
        if store.value in items(old)[1:] and store.axes == origin.axes:
            result[store] = [replace(store, value=stored[0][1])]
    for store, each in family.items():
        reads = [replace(read, subscripts=each.top.read.subscripts) for _, read in stored]
        result[store] = [replace(store, value=_sum_as_written(each, *reads))]
    return result


def _sum_as_written(each: _Sum, total: Expr, *others: Expr) -> Expr:
    """The terms as written, at the highest value and at the lowest, bring in any NaN that the sum as written has."""

    def at(value: Expr, expr: Expr) -> Expr:
        return rewriter(lambda node: node, {each.top.value: value})(expr)

    share = at(each.top.read, each.share)
    result = op("mul", share, total)
    if each.weight:
        result = op("sub", op("mul", result, at(each.top.read, each.weight)), op("mul", share, others[0]))
    if others:
        undefined = op("isnan", at(others[-1], op("mul", each.share, each.weight or 1)))
        result = op("where", undefined, const(math.nan, total.dtype), result)
    return op("where", op("eq", total, 0), 0, op("neg", result) if each.negated else result)
