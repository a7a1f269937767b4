"""Adds up the flows that reach the elements of one tensor, in as few statements as can be."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from operator import or_

from dslc.derive.borders import Padding, Reach, border_strips, reach_of
from dslc.derive.flows import Flow, merged, scanned_axes, sum_of
from dslc.derive.tape import Tape, in_order
from dslc.plan.analysis.footprint import determined, disjoint
from dslc.program.bounds import is_rectangular, within_boundary
from dslc.program.build import all_of, cast, const, op
from dslc.program.expr import TRUE, Expr, Index, Tensor, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import may_wrap, poly
from dslc.program.simplify import Rewrite


@dataclass(frozen=True)
class Share:
    """What one read sends back to the elements that it read."""

    subscripts: tuple[Expr, ...]
    flow: Flow
    origin: Statement
    mode: str | None = None  # of the boundary, which the subscripts have not yet been through

    @property
    def axes(self) -> tuple[Index, ...]:
        used = [node for node in walk(*self.subscripts) if isinstance(node, Index) and node in self.flow.axes]
        return tuple(dict.fromkeys([*used, *in_order(self.flow.axes)]))


def point_at(
    place: Sequence[Expr], axes: Sequence[Index], subscripts: Sequence[Expr], tape: Tape
) -> tuple[Rewrite, Expr] | None:
    """Solves `subscripts == place` for the axes: the way to that point, and the condition that there is one."""
    if not all(is_rectangular(axis) and not may_wrap(axis) for axis in axes):
        return None
    point: dict[Index, Expr] = {}
    tests: list[Expr] = []
    waiting = list(zip(subscripts, place, strict=True))
    while solvable := [pair for pair in waiting if _step(pair[0], point, tape)]:
        at, wanted = min(solvable, key=lambda pair: pair[0].depth)
        waiting.remove((at, wanted))
        [axis], step = at.free - point.keys(), _step(at, point, tape)
        gap = op("sub", wanted, tape.substitution({**point, axis: const(0)})(at))
        gap = tape.substitution({})(op("mul", gap, 1 if step > 0 else -1))
        point[axis] = op("floordiv", gap, abs(step))
        tests += [op("eq", op("mod", gap, abs(step)), 0), op("ge", point[axis], axis.start)]
        tests.append(op("lt", point[axis], axis.stop))
    if point.keys() != set(axes):
        return None
    move = tape.substitution(point)
    tests += [op("eq", wanted, move(at)) for at, wanted in waiting]
    return move, all_of(test for test in tests if not tape.facts.holds(test))


def _step(at: Expr, known: dict[Index, Expr], tape: Tape) -> int:
    """By how much a subscript moves with its one unknown axis, or 0 if it is not so simple."""
    if len(unknown := at.free - known.keys()) != 1:
        return 0
    [axis] = unknown
    step, rest = poly(at).linear_in(axis) or (None, None)
    if step is None or rest is None or axis in free_in(rest.atoms):
        return 0
    # A sum that may wrap could not be taken apart again, unless the step is 1.
    return step.constant or 0 if abs(step.constant or 0) == 1 or tape.facts.is_exact(at) else 0


def add_up(shares: Sequence[Share], target: Tensor, tape: Tape) -> bool:
    """Stores the sum in `target`, which holds zeros, with one rounding. Tells whether some of it may be left out."""
    origin = shares[-1].origin
    shares, paddings = _without_modes(shares, target, tape)
    shares = _one_share_per_place(shares, tape)
    if target.role == "output" and not paddings and _are_apart(shares, tape):
        for share in shares:
            tape.origin, flow = share.origin, share.flow
            tape.store(target, share.axes, share.subscripts, cast(flow.guarded(), target.dtype), flow.guard)
        return True
    axes = tape.axes_for(target)
    gathers = [_as_gather(share, axes, tape) for share in shares]
    scatters = [share for share, gather in zip(shares, gathers, strict=True) if gather is None]
    found = [gather for gather in gathers if gather]
    inner = [Flow(frozenset(axes), own, source=own) for own in (padding.own(axes) for padding in paddings)]
    dense = merged([*found, *inner], tape) if found or inner else None
    is_exact = target.dtype == target.dtype.widened or len(scatters) + bool(dense) == 1
    total = target if is_exact else tape.temporary(f"{target.name}_wide", target.dtype.widened, target.shape)
    tape.origin = origin if paddings else shares[-1].origin
    if dense:
        tape.store(total, axes, axes, cast(dense.everywhere(), total.dtype))
    for strip, places in border_strips(paddings, axes, tape):
        move = tape.substitution(dict(zip(axes, places, strict=True)))
        parts = [*(move(flow.everywhere()) for flow in found), *(padding.folded(places) for padding in paddings)]
        tape.store(total, strip, places, cast(sum_of(parts), total.dtype))
    for number, share in enumerate(scatters):
        tape.origin, flow = share.origin, share.flow
        tape.store(total, share.axes, share.subscripts, flow.guarded(), flow.guard, "add", goes_on=number > 0)
    if total != target:
        tape.store(target, axes, axes, cast(tape.latest(total, axes), target.dtype))
    return dense is None or dense.is_partial


def _without_modes(shares: Sequence[Share], target: Tensor, tape: Tape) -> tuple[list[Share], list[Padding]]:
    """Those that stay near the tensor go into a padded one for each mode. The others get mapped subscripts."""
    plain: list[Share] = []
    near: dict[str, list[tuple[Share, list[Reach]]]] = defaultdict(list)
    for share in shares:
        pairs = list(zip(share.subscripts, target.shape, strict=True))
        reaches = [reach_of(*pair, tape.facts) if share.mode else Reach() for pair in pairs]
        if share.mode and None not in reaches and any(reaches):
            near[share.mode].append((share, [reach or Reach() for reach in reaches]))
            continue
        places = (
            within_boundary(share.mode, *pair, tape.facts) if share.mode and reach != Reach() else pair[0]
            for pair, reach in zip(pairs, reaches, strict=True)
        )
        plain.append(Share(tuple(places), share.flow, share.origin))
    return plain, [_padding_for(mode, members, target, tape) for mode, members in near.items()]


def _padding_for(mode: str, members: Sequence[tuple[Share, list[Reach]]], target: Tensor, tape: Tape) -> Padding:
    reaches = tuple(reduce(or_, column) for column in zip(*(own for _, own in members), strict=True))

    def plus(values: Sequence[Expr], amounts: Sequence[int]) -> tuple[Expr, ...]:
        return tuple(tape.substitution({})(op("add", *pair)) for pair in zip(values, amounts, strict=True))

    shape = plus(target.shape, [reach.before + reach.after for reach in reaches])
    padded = tape.temporary(f"{target.name}_padded", target.dtype.widened, shape)
    shifts = [reach.before for reach in reaches]
    add_up([Share(plus(each.subscripts, shifts), each.flow, each.origin) for each, _ in members], padded, tape)
    return Padding(padded, mode, reaches, target.shape, tape)


def _one_share_per_place(shares: Sequence[Share], tape: Tape) -> list[Share]:
    """One share for all that name the same elements, whatever they call their indices."""
    common: dict[tuple[int, Expr, Expr], Index] = {}
    groups: dict[tuple[tuple[Expr, ...], frozenset[Index]], list[Share]] = defaultdict(list)
    for share in shares:
        new: dict[Index, Index] = {}
        for position, axis in enumerate(share.axes):
            ends = tuple(map(tape.substitution(new), axis.children))
            new[axis] = common.setdefault((position, ends[0], ends[1]), tape.index(axis.name, *ends))
        move = tape.substitution(new)
        flow = _flow_over(share.flow, frozenset(new.values()), move)
        groups[tuple(map(move, share.subscripts)), flow.axes].append(replace(share, flow=flow))
    return [Share(at, merged([each.flow for each in same], tape), same[0].origin) for (at, _), same in groups.items()]


def _flow_over(flow: Flow, axes: frozenset[Index], move: Rewrite, guard: Expr = TRUE) -> Flow:
    return Flow(axes, move(flow.value), all_of([guard, move(flow.guard)]), flow.source and move(flow.source))


def _are_apart(shares: Sequence[Share], tape: Tape) -> bool:
    """Whether each element hears from one point at most."""
    if any(determined(each.subscripts, each.subscripts, each.axes, tape.facts) != each.flow.axes for each in shares):
        return False
    return all(disjoint(a.subscripts, b.subscripts, tape.facts) for a, b in combinations(shares, 2))


def _as_gather(share: Share, axes: tuple[Index, ...], tape: Tape) -> Flow | None:
    """The share as each element sees it, if an element hears from one point at most."""
    flow = share.flow
    solved = None if scanned_axes(flow.everywhere()) else point_at(axes, share.axes, share.subscripts, tape)
    return solved and _flow_over(flow, frozenset(axes), *solved)
