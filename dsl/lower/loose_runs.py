"""Stores runs that start at any address, so that neighbouring threads write neighbouring elements.

Stored one by one, a thread's run would make each instruction touch every sector of its warp, and fill none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dslc.dtypes import I32
from dslc.lower.arithmetic import cast, index_op
from dslc.lower.combining import sees_threads
from dslc.lower.loops import bind
from dslc.lower.memory import access, lanes_of, packed_store, store
from dslc.lower.scope import Coordinate, Scope
from dslc.plan.analysis.lanes import Run
from dslc.plan.cost.cards import WARP
from dslc.program.build import bits_of, const, from_bits, op
from dslc.program.expr import TRUE, Expr, Index
from dslc.program.ir import Statement, reads_in
from dslc.tile.ir import Access, Axis, Instruction, Position, Store, Swap, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering


def store_loose_run(lowering: Lowering, run: Run, statements: Sequence[Statement], scope: Scope) -> list[Instruction]:
    assert run.loose
    builder, tensor, axis = lowering.builder, statements[0].tensor, lowering.builder.axis_of.get(run.loose)
    if lowering.context.target.features.own_layout:
        target = _place(lowering, run, statements[0], scope, Position(builder.lanes(run.width)))
        return packed_store(lowering, tensor, lanes_of(lowering, statements, scope), target)
    # A thread that has read an element counts on being the one that overwrites it.
    is_read = any(read.tensor == tensor for read in reads_in(*lowering.stage.group.statements))
    can_trade = sees_threads(lowering) and lowering.stage.tiles[run.loose].can_trade(run.width)
    if is_read or not (axis and can_trade and axis.threads <= lowering.stage.threads):
        return [store(lowering, statement, scope) for statement in statements]
    # These bits of a thread's position change places with those of the lane.
    step = min(axis.threads, WARP) // run.width
    lane = op("and", op("shr", Position(axis), step.bit_length() - 1), run.width - 1)
    others = op("and", Position(axis), ~(step * (run.width - 1)))
    values = _transposed(lowering, lanes_of(lowering, statements, scope), axis, step, scope)
    places = (index_op("add", others, step * turn) for turn in range(run.width))
    return [
        Store(_place(lowering, run, statements[0], scope, lane, position), cast(value, tensor.dtype))
        for position, value in zip(places, values, strict=True)
    ]


def _place(
    lowering: Lowering, run: Run, statement: Statement, scope: Scope, lane: Expr, position: Expr | None = None
) -> Access:
    """Of a `lane` of each run, or of the run that lies at another `position` of the tile."""
    context, tensor, index = lowering.context, statement.tensor, Index("lane", -1, const(0), const(run.width))
    inner = Scope(scope, {index: Coordinate(lane, TRUE, const(0, I32))}, scope.body)
    if position and run.loose:
        bind(lowering, inner, run.loose, scope.coordinate(run.loose).first, position)
    unit = context.layout(tensor).unit
    subscripts = [context.op("add", at, index) if dim == unit else at for dim, at in enumerate(run.first)]
    return access(lowering, tensor, subscripts, inner, frozenset(statement.axes), statement.guard)


def _transposed(lowering: Lowering, lanes: Sequence[Expr], axis: Axis, step: int, scope: Scope) -> list[Expr]:
    """In each round, two threads trade half of their values."""
    words = [bits_of(lane) for lane in lanes]
    for bit in (1 << level for level in range(len(lanes).bit_length() - 1)):
        is_later = op("ne", op("and", Position(axis), step * bit), 0)
        for low in (low for low in range(len(lanes)) if not low & bit):
            first, second = words[low], words[low | bit]
            given = op("where", is_later, first, second)
            taken = lowering.builder.value("traded", given.dtype, {*axes_in(given), axis})
            scope.body.append(Swap(taken, given, axis, step * bit))
            words[low], words[low | bit] = op("where", is_later, taken, first), op("where", is_later, second, taken)
    return [from_bits(word, lanes[0].dtype) for word in words]
