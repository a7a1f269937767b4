"""An Exchange, as instructions that move bits within a tile."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dslc.lower.combining import reduce_tile, sees_threads
from dslc.lower.scope import Scope
from dslc.plan.analysis.exchanges import span_of
from dslc.plan.cost.cards import WARP
from dslc.program.build import bits_of, from_bits, op
from dslc.program.combiners import simple
from dslc.program.expr import Exchange, Expr
from dslc.tile.ir import Pick, Position, Swap, axes_in

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering


def lower_exchange(lowering: Lowering, node: Exchange, scope: Scope) -> Expr:
    builder, value = lowering.builder, lowering.wide(node.value, scope)
    assert node.fixed or lowering.stage.tiles[node.along].size >= span_of(node)
    assert not node.fixed or lowering.stage.tiles[node.along].resident
    axis = builder.axis_of.get(node.along)
    if axis is None or axis not in axes_in(value):
        return value
    bits = bits_of(value)
    in_warp = axis.threads * axis.stride <= WARP and node.bits < axis.size and sees_threads(lowering)
    if node.fixed and in_warp:
        partner = builder.value("partner", bits.dtype, axes_in(bits) - {axis})
        scope.body.append(Pick(partner, bits, axis, node.bits))
        bits = partner
    elif node.fixed:
        alone = op("where", op("eq", Position(axis), node.bits), bits, 0)
        (bits,) = reduce_tile(lowering, simple("sum", bits.dtype), (alone,), [axis], scope, "partner")
    else:
        for distance in (1 << bit for bit in range(node.bits.bit_length()) if node.bits >> bit & 1):
            partner = builder.value("partner", bits.dtype, axes_in(bits))
            scope.body.append(Swap(partner, bits, axis, distance))
            bits = partner
    return from_bits(bits, value.dtype)
