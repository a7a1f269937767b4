"""A Combiner in the tile IR: applied to tiles, or as a function for an instruction to apply."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dslc.lower.scope import Scope
from dslc.program.expr import Argument, Combiner, Expr
from dslc.tile.ir import Function

if TYPE_CHECKING:
    from dslc.lower.expressions import Lowering

Items = tuple[Expr, ...]


def apply_combiner(
    lowering: Lowering,
    combiner: Combiner,
    earlier: Items,
    later: Items,
    *,
    step: bool = False,
    within: Scope | None = None,
) -> Items:
    """A recurrence's pass may add instructions to the loop that it is `within`."""
    scope = Scope(body=within.body) if within and combiner.recurrent else Scope(takes_steps=False)
    for side, values in enumerate((earlier, later)):
        scope.known |= {Argument(value.dtype, side, item): (value,) for item, value in enumerate(values)}
    results = (step and combiner.step) or combiner.results
    if scope.takes_steps:
        lowering.divide_together(results, scope)
    return tuple(lowering.typed(result, scope) for result in results)


def function_of(lowering: Lowering, combiner: Combiner) -> Function:
    if combiner not in lowering.functions:
        builder = lowering.builder
        earlier, later = (tuple(builder.value(side, value.dtype) for value in combiner.identity) for side in "ab")
        name = builder.names.new(f"combine_{combiner.name}")
        lowering.functions[combiner] = Function(
            name, earlier, later, (), apply_combiner(lowering, combiner, earlier, later)
        )
    return lowering.functions[combiner]
