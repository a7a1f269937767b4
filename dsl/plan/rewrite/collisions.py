"""Gives colliding stores one outcome, whichever point comes first, in a Program whose `order` asks for that.

Of the points of a `=`, the last is elected. The terms of a float `+=` are scaled to the largest one that their element
gets, and added as integers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from dslc.dtypes import I32, I64, INTEGER_OF_SIZE, DType
from dslc.operations import LIMB_BITS
from dslc.plan.analysis.footprint import at_regular_points, determined, is_injective
from dslc.plan.choices import Work
from dslc.plan.context import Context, plain_read, plain_store
from dslc.plan.ir import name_of
from dslc.plan.rewrite.gathers import gather_scatters
from dslc.plan.rewrite.owners import Slots, slots_for, starts_as_zeros
from dslc.program.accumulation import adds_floats, with_points_reduced
from dslc.program.bounds import is_rectangular
from dslc.program.build import all_of, bitcast, cast, const, flat_index, op
from dslc.program.expr import Expr, Index, Read, Scan, Tensor, free_in, walk
from dslc.program.ir import Statement
from dslc.program.poly import extent


def settle_collisions(statements: list[Statement], context: Context) -> list[Statement]:
    if context.program.order == "any":
        return statements
    if context.program.order == "repeatable":  # any order will do that a plan keeps to
        statements = gather_scatters(statements, context) if context.target.fuse else statements
        statements = [(adds_floats(store) and with_points_reduced(store)) or store for store in statements]
    settled = []
    for store in statements:
        is_alone = is_injective(at_regular_points(store, context.facts), context.facts)
        if is_alone or (store.accumulate and not adds_floats(store)):
            settled.append(store)
        else:
            settled += _in_fixed_point(store, context) if store.accumulate else _last_wins(store, context)
    return settled


def _last_wins(store: Statement, context: Context) -> list[Statement]:
    known = determined(store.subscripts, store.subscripts, store.axes, context.facts)
    if store.value.free <= known:
        return [store]
    rivals = [axis for axis in store.axes if axis not in known]
    numbers = [flat_index(rivals)] if all(map(is_rectangular, rivals)) else rivals
    row = [axis for axis in store.axes if _runs_along_row(axis, store)]
    axes = tuple(axis for axis in store.axes if axis not in row)
    places = [place for place in zip(store.subscripts, store.tensor.shape, strict=True) if place[0] not in row]
    key, guard, elections = tuple(at for at, _ in places), store.guard, []
    for number in map(context.substitution({}), numbers):
        last = context.scratch(f"{store.tensor.name}_last", I64, [size for _, size in places])
        start = replace(plain_store(last, 1, axes, key, const(I64.smallest), store.span, store.text), guard=guard)
        elections += [start, replace(start, version=2, value=number, accumulate="max")]
        # A point out of range has no rival, and so gets to fault.
        guard = all_of([guard, op("eq", Read(I64, last, 2, key, number), number)])
    return [*elections, replace(store, guard=guard)]


def _runs_along_row(axis: Index, store: Statement) -> bool:
    """Whether the same points collide at each value of an axis."""
    others = [at for at in store.subscripts if at != axis], [other for other in store.axes if other != axis]
    alone = store.subscripts.count(axis) == 1 and axis not in free_in([*others[0], *others[1], store.guard])
    return alone and is_rectangular(axis)


def _in_fixed_point(store: Statement, context: Context) -> list[Statement]:
    slots, size = slots_for(store, context), 3 * (I32.size + 2 * store.value.dtype.size)
    options = {False: Work(size * context.elements(store.tensor))}
    if slots:
        rows = context.estimate(slots.count) * context.points(slots.row)
        options[True] = Work(size * rows + context.launch_bytes)
    if slots and context.choose(f"add {name_of(store)} in the rows that are hit", options):
        return _in_rows_hit(store, slots, context)
    axes = context.axes_for(store.tensor)
    steps, reached, total = _fixed_point_sum(store, store.tensor.shape, store.subscripts, axes, context)
    result = plain_store(
        store.tensor, store.version, axes, axes, _old_plus_total(store, axes, total), store.span, store.text
    )
    return [*steps, replace(result, guard=reached)]


def _in_rows_hit(store: Statement, slots: Slots, context: Context) -> list[Statement]:
    election, owner = slots.elect(store, context)
    shape, own = [slots.count, *map(extent, slots.row)], (slots.number, *slots.row)
    axes = tuple(axis for axis in store.axes if axis in (*election.axes, *slots.row))
    scans = any(isinstance(node, Scan) for node in walk(store.value))
    if axes == store.axes and slots.row and store.guard.free.isdisjoint(slots.row) and not scans:
        steps, reached, total = _added_where_shared(store, election, owner, slots, context)
    else:
        steps, reached, total = _fixed_point_sum(store, shape, (owner, *slots.row), own, context)
    # Only an owner's slot is reached.
    result = replace(election, axes=axes, guard=all_of([election.guard, reached]))
    value = _old_plus_total(store, store.subscripts, total)
    if not starts_as_zeros(store):  # the planner cannot see that no other point reads what an owner writes
        staged = context.scratch(f"{store.tensor.name}_new", value.dtype, shape)
        steps.append(replace(result, tensor=staged, subscripts=own, value=value))
        value = plain_read(staged, 1, own)
    last = replace(result, tensor=store.tensor, version=store.version, subscripts=store.subscripts, value=value)
    return [election, *steps, last]


def _added_where_shared(
    store: Statement, election: Statement, owner: Read, slots: Slots, context: Context
) -> tuple[list[Statement], Expr, Expr]:
    """As `_fixed_point_sum`. A row that one point alone hits takes its terms as they are, which gives the same bits."""
    counting = slots.count_hits(store, election, owner, context)

    def compared(slot: Expr, how: str) -> Expr:
        return op(how, plain_read(counting.tensor, 1, [slot]), 1)

    shared = replace(store, guard=all_of([store.guard, compared(owner, "ne")]))
    shape, own = [slots.count, *map(extent, slots.row)], (slots.number, *slots.row)
    steps, _, total = _fixed_point_sum(
        shared, shape, (owner, *slots.row), own, context, used=lambda slot: compared(slot, "gt")
    )
    total = op("where", compared(slots.number, "gt"), total, op("add", store.value, 0))
    return [counting, *steps], op("eq", owner, slots.number), total


def _old_plus_total(store: Statement, place: Sequence[Expr], total: Expr) -> Expr:
    old = cast(plain_read(store.tensor, store.version - 1, place), total.dtype)
    return cast(op("add", old, total), store.tensor.dtype)


def _fixed_point_sum(
    store: Statement,
    shape: Sequence[Expr],
    place: Sequence[Expr],
    element: Sequence[Expr],
    context: Context,
    used: Callable[[Expr], Expr] | None = None,
) -> tuple[list[Statement], Expr, Expr]:
    """The stores that add each term at `place` in temporaries, whether any reaches `element`, and the total there.

    With `used`, only the rows for which that holds start as 0.
    """
    form, version, fills = _FixedPoint(store.value.dtype), 2 if used else 1, []

    def into(name: str, value: Expr) -> tuple[Statement, Tensor]:
        tensor = (context.scratch if used else context.temporary)(f"{store.tensor.name}_{name}", value.dtype, shape)
        if used:
            axes, text = context.axes_for(tensor), f"{tensor.name} starts as 0"
            fill = plain_store(tensor, 1, axes, axes, const(0, tensor.dtype), store.span, text)
            fills.append(replace(fill, guard=used(axes[0])))
        named = store.reported or store.tensor
        return replace(
            store, tensor=tensor, version=version, subscripts=tuple(place), value=value, reported=named
        ), tensor

    highest, tops = into("top", form.rank(store.value))
    sums = [into("sum", limb) for limb in form.limbs(store.value, plain_read(tops, version, place))]
    top = plain_read(tops, version, element)
    total = form.total([plain_read(tensor, version, element) for _, tensor in sums], top)
    return [*fills, replace(highest, accumulate="max"), *(step for step, _ in sums)], op("ne", top, 0), total


class _FixedPoint:
    """A term keeps LIMB_BITS bits for each four bytes of its type, below the power of two of the highest `rank`."""

    def __init__(self, dtype: DType) -> None:
        self._dtype, self._integer = dtype, INTEGER_OF_SIZE[dtype.size]
        self._count = dtype.size // 4
        self._infinite = (1 << dtype.bits - 1 - dtype.mantissa) - 1  # the exponent field

    def _field(self, term: Expr) -> Expr:
        return cast(op("and", op("shr", bitcast(term, self._integer), self._dtype.mantissa), self._infinite), I32)

    def rank(self, term: Expr) -> Expr:
        """The exponent field, at least 1. Above that of infinity come -infinity, and then NaN."""
        beyond = op("where", op("isnan", term), const(2, I32), cast(op("eq", term, -math.inf), I32))
        return op("add", op("max", self._field(term), 1), beyond)

    def limbs(self, term: Expr, top: Expr) -> list[Expr]:
        """The lowest first. Beside a term that is not finite, they count the positive infinities."""
        field, bits = self._field(term), self._dtype.mantissa
        fraction = cast(op("and", bitcast(term, self._integer), (1 << bits) - 1), I64)
        digits = op("or", fraction, op("shl", cast(op("ne", field, 0), I64), bits))
        doubled = op("shl", digits, self._count * LIMB_BITS - bits)
        rounded = op("shr", op("add", op("shr", doubled, cast(op("sub", top, op("max", field, 1)), I64)), 1), 1)
        size = op("where", op("lt", top, self._infinite), rounded, cast(op("eq", term, math.inf), I64))
        limbs = (op("and", op("shr", size, at * LIMB_BITS), (1 << LIMB_BITS) - 1) for at in range(self._count))
        return [op("where", op("lt", term, 0), op("neg", limb), limb) for limb in limbs]

    def total(self, limbs: Sequence[Expr], top: Expr) -> Expr:
        dtype, (low, *upper) = self._dtype, limbs
        whole = cast(op("and", low, (1 << LIMB_BITS) - 1) if upper else low, dtype)
        for high in upper:
            whole = op("add", op("mul", cast(op("add", high, op("shr", low, LIMB_BITS)), dtype), 2.0**LIMB_BITS), whole)
        power = bitcast(op("shl", cast(top, self._integer), dtype.mantissa), dtype)
        finite = op("mul", op("mul", whole, 2.0 ** (1 - self._count * LIMB_BITS)), power)
        falls = op("and", op("eq", top, self._infinite + 1), op("eq", low, 0))
        beyond = op("where", falls, const(-math.inf, dtype), math.nan)
        return op(
            "where", op("lt", top, self._infinite), finite, op("where", op("eq", top, self._infinite), math.inf, beyond)
        )
