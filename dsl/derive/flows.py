"""The gradient that reaches a value, at each point where the value is used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from dslc.derive.tape import Tape, in_order
from dslc.program.bounds import is_rectangular
from dslc.program.build import all_of, any_of, conjuncts, op, unnamed
from dslc.program.expr import TRUE, Expr, Index, Op, Scan, walk


@dataclass(frozen=True)
class Flow:
    """`value` at each point of `axes` where `guard` holds, and exactly 0 elsewhere.

    Once a flow has been summed or stored, all that is left of its guard is that it is 0. That sum is the `source` of
    the flows after it: where it is 0, they are 0 too, even if a derivative on the way is NaN or infinite.
    """

    axes: frozenset[Index]
    value: Expr
    guard: Expr = TRUE
    source: Expr | None = None

    @property
    def is_partial(self) -> bool:
        return self.guard != TRUE or self.source is not None

    def then(self, value: Expr, guard: Expr = TRUE) -> Flow:
        return replace(self, value=value, guard=all_of([self.guard, guard]))

    def guarded(self) -> Expr:
        """The value where the guard holds."""
        if self.source is None or _without_signs_and_casts(self.value) == _without_signs_and_casts(self.source):
            return self.value
        # Testing the source alone would be right too, but its own derivative would not be.
        return op("where", op("and", op("isnan", self.value), op("eq", self.source, 0)), 0, self.value)

    def everywhere(self) -> Expr:
        return op("where", self.guard, self.guarded(), 0)


def _without_signs_and_casts(value: Expr) -> Expr:
    while isinstance(value := unnamed(value), Op) and value.name in ("neg", "cast"):
        value = value.args[0]
    return value


def sum_of(terms: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: op("add", a, b), terms)


def merged(flows: Sequence[Flow], tape: Tape) -> Flow:
    """The sum of flows over the same axes."""
    if len(flows) == 1:
        return flows[0]
    shared = [test for test in conjuncts(flows[0].guard) if all(test in conjuncts(flow.guard) for flow in flows)]
    own = [replace(flow, guard=all_of(test for test in conjuncts(flow.guard) if test not in shared)) for flow in flows]
    if len({flow.source for flow in own}) == 1 and all(flow.guard == TRUE for flow in own):
        return replace(flows[0], value=sum_of([flow.value for flow in flows]))
    if len(own) == 2 and _are_opposite(own[0].guard, own[1].guard, tape):
        total, guard = op("where", own[0].guard, own[0].guarded(), own[1].guarded()), all_of(shared)
    else:
        total, guard = (
            sum_of([flow.everywhere() for flow in own]),
            all_of([*shared, any_of(flow.guard for flow in own)]),
        )
    uncertain = all(flow.is_partial for flow in own) and any(flow.source is not None for flow in own)
    return Flow(flows[0].axes, total, guard, total if uncertain else None)


def _are_opposite(first: Expr, second: Expr, tape: Tape) -> bool:
    other = op("not", first)
    return other == second or (tape.facts.given(other).holds(second) and tape.facts.given(second).holds(other))


def scanned_axes(*values: Expr) -> set[Index]:
    return {node.along for node in walk(*values) if isinstance(node, Scan)}


def summed_down_to(flow: Flow, axes: frozenset[Index], tape: Tape) -> Flow:
    """Summed over all axes but these. A scan runs along an axis of its statement, which so cannot be summed here."""
    excess = in_order(flow.axes - axes)
    if not excess or not scanned_axes(flow.guarded(), flow.guard).isdisjoint(excess):
        return flow
    tests = conjuncts(flow.guard)
    keep, guard = (all_of(test for test in tests if (test.free <= axes) == is_outer) for is_outer in (False, True))
    # Outside the sum, a factor or a source that another sum gives does not make this one wait for it.
    shared = flow.source if flow.source is not None and flow.source.free <= axes else None
    inner, outer, negated = _factors(flow.value if shared is not None else flow.guarded(), axes)
    total = tape.reduced("sum", _product_of(inner), excess, keep)
    value = _product_of([op("neg", total) if negated else total, *outer])
    if outer:  # an empty sum stays 0 beside a factor that is not finite, as that of a mean then is
        value = op("where", all_of(tape.runs(axis) for axis in excess if is_rectangular(axis)), value, 0)
    leaves_out = keep != TRUE or not all(map(is_rectangular, excess))
    if shared is None:
        return Flow(axes, value, guard, total if leaves_out or flow.source is not None else None)
    value = Flow(axes, value, source=shared).guarded()
    if leaves_out and outer:
        value = op("where", tape.reduced("any", keep, excess, TRUE), value, 0)
    return Flow(axes, value, guard, value)


def _factors(value: Expr, axes: frozenset[Index]) -> tuple[list[Expr], list[Expr], bool]:
    """Those that use other indices than `axes`, the others, and whether the sign is reversed.

    A product that has no factor to spare stays whole. So does a second operand: it is a value of the forward pass,
    whose parts alone might overflow.
    """
    if isinstance(value, Op) and value.name == "neg":
        inner, outer, negated = _factors(value.args[0], axes)
        return inner, outer, not negated
    if isinstance(value, Op) and value.name == "mul" and not value.free <= axes:
        first, second = value.args
        inner, outer, negated = ([], [first], False) if first.free <= axes else _factors(first, axes)
        (outer if second.free <= axes else inner).append(second)
        if outer:
            return [_product_of(inner)], outer, negated
    return [value], [], False


def _product_of(factors: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: op("mul", a, b), factors)
