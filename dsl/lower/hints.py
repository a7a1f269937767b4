"""Makes a chain's accesses cheaper without changing what they do: some start before a wait, and some free the cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dslc.program.expr import Expr, walk
from dslc.tile import ir, walking
from dslc.tile.ir import Body


def loads_first(body: Body, wait: Body, earlier: Sequence[ir.Instruction]) -> Body:
    """`wait` and then `body`, but for the loads that need nothing of either, nor of the `earlier` links."""
    changed, late = _written(tuple(earlier)), set[Expr]()
    first: list[ir.Instruction] = []
    rest: list[ir.Instruction] = []
    for step in body:
        is_free = isinstance(step, ir.Load) and step.access.buffer not in changed
        if wait and is_free and late.isdisjoint(walk(*walking.operands(step))):
            first.append(step)
        else:
            rest.append(step)
            late.update(walking.results(step))
            changed |= _written((step,))
    return *first, *wait, *rest


def with_last_uses(bodies: Sequence[Body], streams: Sequence[bool]) -> list[Body]:
    """Marks what no later link needs: the last read of the data that links share, and the stores made from those."""
    loads = [Counter(s.access.buffer for s in walking.instructions(body) if isinstance(s, ir.Load)) for body in bodies]

    def marked(number: int) -> Body:
        shared = {buffer for before in range(number) if streams[before] for buffer in loads[before]}
        needed = {buffer for after in loads[number + 1 :] for buffer in after}

        def is_last(step: ir.Load | ir.Store) -> bool:
            buffer = step.access.buffer
            is_spent = isinstance(step, ir.Store) or (buffer in shared and loads[number][buffer] == 1)
            return (
                is_spent and buffer.space == "global" and buffer not in needed and bool(ir.axes_in(step.access.offset))
            )

        def changed(step: ir.Instruction) -> list[ir.Instruction]:
            if isinstance(step, ir.Load | ir.Store) and is_last(step):
                return [replace(step, access=replace(step.access, last_use=True))]
            return [step]

        return walking.with_steps_replaced(bodies[number], changed) if streams[number] else bodies[number]

    return [marked(number) for number in range(len(bodies))]


def _written(body: Body) -> set[ir.Buffer]:
    return {step.access.buffer for step in walking.instructions(body) if isinstance(step, ir.Store | ir.Atomic)}
