"""Lets reductions that do not depend on each other meet the other warps together, behind one barrier."""

from dataclasses import replace

from dslc.lower.expressions import Lowering
from dslc.lower.functions import function_of
from dslc.plan.cost.cards import WARP
from dslc.program.combiners import product_of
from dslc.tile.ir import Instruction, Loop, TileReduce
from dslc.tile.walking import results, values_in


def join_reductions(body: tuple[Instruction, ...], lowering: Lowering) -> tuple[Instruction, ...]:
    """Each waits for a later one over the same threads, if nothing needs it before then."""
    done: list[Instruction] = []
    for step in body:
        if isinstance(step, Loop):
            step = replace(step, body=join_reductions(step.body, lowering))
        elif isinstance(step, TileReduce) and (at := _partner(step, done, lowering)) is not None:
            earlier = done[at]
            assert isinstance(earlier, TileReduce)
            (own, first), (more, second) = (_in_two(each, lowering) for each in (earlier, step))
            done[at : at + 1] = own
            done += more
            step = _joined(first, second, lowering)
        done.append(step)
    return tuple(done)


def _meeting_key(step: Instruction, lowering: Lowering) -> object:
    """Which threads meet, and for which lines, if it is a reduction across warps."""
    if not isinstance(step, TileReduce) or step.each_thread or step.into:
        return None
    if (axis := step.axis).threads <= max(WARP // axis.stride, 1):
        return None
    return lowering.builder.threads_of(axis) if axis.held > 1 else axis, step.results[0].axes


def _partner(reduce: TileReduce, before: list[Instruction], lowering: Lowering) -> int | None:
    if (meeting := _meeting_key(reduce, lowering)) is None:
        return None
    used = values_in((reduce,))
    for at, step in reversed(list(enumerate(before))):
        if _meeting_key(step, lowering) == meeting:
            return at if used.isdisjoint(results(step)) else None
        used |= values_in((step,))
    return None


def _in_two(reduce: TileReduce, lowering: Lowering) -> tuple[list[Instruction], TileReduce]:
    """What each thread can do alone, which frees its registers, and the rest."""
    if reduce.axis.held == 1:
        return [], reduce
    own = tuple(lowering.builder.value(f"{each.name}_own", each.dtype, each.axes) for each in reduce.results)
    across = replace(reduce, values=own, axis=lowering.builder.threads_of(reduce.axis))
    return [replace(reduce, results=own, each_thread=True)], across


def _joined(first: TileReduce, second: TileReduce, lowering: Lowering) -> TileReduce:
    combiners = {function: combiner for combiner, function in lowering.functions.items()}
    both = function_of(lowering, product_of([combiners[first.function], combiners[second.function]]))
    return TileReduce(first.results + second.results, first.values + second.values, first.axis, both)
