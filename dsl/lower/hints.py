"""Makes a chain's accesses cheaper without changing what they do: some start before a wait, and some free the cache."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from dslc.program.expr import Expr, walk
from dslc.tile import ir, walking

Body = tuple[ir.Instruction, ...]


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

        return _with_last_uses(bodies[number], is_last) if streams[number] else bodies[number]

    return [marked(number) for number in range(len(bodies))]


def _with_last_uses(body: Body, is_last: Callable[[ir.Load | ir.Store], bool]) -> Body:
    def changed(step: ir.Instruction) -> ir.Instruction:
        match step:
            case ir.Load() | ir.Store() if is_last(step):
                return replace(step, access=replace(step.access, last_use=True))
            case ir.Loop():
                return replace(step, body=_with_last_uses(step.body, is_last))
            case ir.If():
                return replace(
                    step, body=_with_last_uses(step.body, is_last), otherwise=_with_last_uses(step.otherwise, is_last)
                )
        return step

    return tuple(map(changed, body))


def _written(body: Body) -> set[ir.Buffer]:
    return {step.access.buffer for step in walking.instructions(body) if isinstance(step, ir.Store | ir.Atomic)}
