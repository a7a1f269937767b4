"""Finds the offsets and masks of which a thread needs only the first, since one access takes its whole run."""

from collections import defaultdict
from collections.abc import Iterable

from dslc.dtypes import BOOL, I32, I64
from dslc.program.expr import Expr, walk
from dslc.tile import ir, walking


def needed_axes(kernel: ir.Kernel) -> dict[Expr, set[ir.Axis]]:
    """For each Let's result and each Axis's Position, the axes along which more than the first element is read."""
    needed: dict[Expr, set[ir.Axis]] = defaultdict(set)

    def read(exprs: Iterable[Expr], axes: Iterable[ir.Axis]) -> None:
        axes = set(axes)
        for leaf in walk(*exprs):
            if isinstance(leaf, ir.Value | ir.Position):
                needed[ir.Position(leaf.axis) if isinstance(leaf, ir.Position) else leaf] |= axes

    steps = list(walking.instructions(kernel.body))
    for step in steps:
        if isinstance(step, ir.Load | ir.Store) and (along := step.access.along) and step.access.width == along.held:
            read([step.access.offset, step.access.mask], set(kernel.axes) - {along})
            read([step.value] if isinstance(step, ir.Store) else [], kernel.axes)
        elif not isinstance(step, ir.Let):
            read(walking.operands(step), kernel.axes)
    for let in (step for step in reversed(steps) if isinstance(step, ir.Let)):
        result = let.result
        if result.dtype not in (BOOL, I32, I64):
            needed[result] = set(result.axes)
        read([let.value], needed[result])
    return needed
