"""Prints a Swap, a Pick or a Repeat: as moves between a thread's registers, or as a trade with one other thread."""

from dslc.backends.tilelang.body import Body
from dslc.backends.tilelang.collectives import Collectives
from dslc.backends.tilelang.tiles import layout
from dslc.plan.cost.cards import WARP
from dslc.program.build import op
from dslc.tile.ir import Axis, Function, Pick, Repeat, Swap, TileReduce, Value, held


def print_swap(body: Body, collectives: Collectives, swap: Swap) -> None:
    axis, distance = swap.axis, swap.distance
    if distance < axis.vector:
        _within_thread(body, swap, distance)
    elif distance >= axis.vector * axis.threads:
        _within_thread(body, swap, distance // axis.threads)
    elif (stride := distance // axis.vector * axis.stride) < WARP:
        _between_lanes(body, swap, stride)
    else:
        _between_warps(body, collectives, swap, stride)


def print_pick(body: Body, pick: Pick) -> None:
    axis, lines = pick.axis, layout(pick.result.axes)
    source = body.array_of(pick.value, layout(body.kernel.axes_of(pick.value)), f"{pick.result.name}_own")
    run, lane = divmod(pick.position, axis.vector)
    register, holder = divmod(run, axis.threads)
    inner = held(source.axes[source.axes.index(axis) + 1 :]) if axis in source.axes else 1
    details = [register * axis.vector + lane, axis.held, inner, holder, axis.threads, axis.stride]
    body.allocated_by(pick.result, lines, f"_picked({source.name}, {', '.join(map(str, details))})", array=True)


def print_repeat(body: Body, repeat: Repeat) -> None:
    """Where a pair lies in two threads, both hold its value already."""
    halves, axes = layout(body.kernel.axes_of(repeat.value), repeat.half), layout(repeat.result.axes, repeat.axis)
    source = body.array_of(repeat.value, halves, f"{repeat.result.name}_pairs")
    result, counter = body.declare(repeat.result, axes, array=True), body.names.counter(0)
    with body.block(f"for {counter} in T.unroll({held(axes)}):"):
        body.line(f"{result.name}[{counter}] = {source.name}[{counter}{' // 2' * (held(axes) > held(halves))}]")


def _within_thread(body: Body, swap: Swap, distance: int) -> None:
    """`distance` counts the positions that a thread holds. Padding may lack a partner, and then takes the last."""
    axes, own, counter = layout(swap.result.axes, swap.axis), swap.axis.held, body.names.counter(0)
    source, result = body.array_of(swap.value, axes, f"{swap.result.name}_own"), body.declare(swap.result, axes)
    position = f"{counter} % {own} ^ {distance}"
    position = f"T.min({position}, {own - 1})" if own % (2 * distance) else f"({position})"
    with body.block(f"for {counter} in T.unroll({held(axes)}):"):
        body.line(f"{result.name}[{counter}] = {source.name}[{counter} // {own} * {own} + {position}]")


def _between_lanes(body: Body, swap: Swap, stride: int) -> None:
    axes, counter = layout(swap.result.axes), body.names.counter(0)
    source = body.array_of(swap.value, axes, f"{swap.result.name}_own")
    result = body.declare(swap.result, axes, array=True)
    with body.block(f"for {counter} in T.unroll({held(axes)}):"):
        body.line(f"{result.name}[{counter}] = T.shfl_xor({source.name}[{counter}], {stride})")


def _between_warps(body: Body, collectives: Collectives, swap: Swap, stride: int) -> None:
    """Of both threads' bits together, the other's are left once its own are taken out."""
    dtype, axes = swap.result.dtype, swap.result.axes
    own = body.temporary(f"{swap.result.name}_own", swap.value, array=True)
    both = Value(dtype, body.names.fresh(f"{swap.result.name}_both"), axes)
    a, b = (Value(dtype, side) for side in "ab")
    either = Function(f"xor_{dtype}", (a,), (b,), (), (op("xor", a, b),))
    collectives.reduce(TileReduce((both,), (own,), Axis("pair", threads=2, stride=stride), either))
    body.define(swap.result, op("xor", both, own))
