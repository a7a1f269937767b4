"""Loads a transposed tile with neighbouring threads along memory, and hands it over through shared memory."""

from collections.abc import Sequence
from dataclasses import replace

from dslc.dtypes import I32
from dslc.lower.arithmetic import index_op
from dslc.lower.builder import Builder
from dslc.plan.ir import Turn
from dslc.program.build import const
from dslc.program.expr import Expr, rewriter, walk
from dslc.tile.ir import Access, Axis, Barrier, Buffer, Instruction, Load, Position, Store
from dslc.tile.walking import operands, results


def with_turned_loads(body: Sequence[Instruction], builder: Builder) -> tuple[Instruction, ...]:
    """All such loads come first and share one barrier, unless loaded values decide whether they are made."""
    turns = {builder.buffer(tensor): turn for tensor, turn in builder.stage.turns.items()}
    made = {result for step in body for result in results(step)}
    first: list[Instruction] = []
    rest: list[Instruction] = []
    for step in body:
        if (
            isinstance(step, Load)
            and (turn := turns.get(step.access.buffer))
            and made.isdisjoint(walk(*operands(step)))
        ):
            load, store, step = _turned(step, turn, builder)
            first += [load, store]
        rest.append(step)
    return *first, *[Barrier()] * bool(first), *rest


def _turned(load: Load, turn: Turn, builder: Builder) -> tuple[Load, Store, Load]:
    result, buffer = load.result, load.access.buffer
    axes = sorted(builder.axis_of.values(), key=lambda axis: axis != builder.axis_of[turn.along])
    others, stride = {}, 1
    for axis in axes:
        threads = min(axis.size, builder.stage.threads // stride)
        name = axis.name.removesuffix("_axis")
        others[axis] = builder.axis(f"{name}_loaded", axis.size // threads, threads, 1, stride if threads > 1 else 1)
        stride *= threads
    name = builder.names.new(f"{buffer.name.removesuffix('_ptr')}_turned")
    builder.shared.append(shared := Buffer(name, buffer.dtype, buffer.dtype.size, True, "shared", turn.elements))
    move = rewriter(lambda node: replace(node, axis=others[node.axis]) if isinstance(node, Position) else node)
    loaded = builder.value(f"{result.name}_loaded", result.dtype, others.values())
    return (
        Load(loaded, Access(buffer, move(load.access.offset), move(load.access.mask)), load.zeroed),
        Store(Access(shared, _place(list(others.values()), turn.pitch)), loaded),
        Load(result, Access(shared, _place(axes, turn.pitch))),
    )


def _place(axes: Sequence[Axis], pitch: int) -> Expr:
    row: Expr = const(0, I32)
    for axis in axes[1:]:
        row = index_op("add", index_op("mul", row, axis.size), Position(axis))
    return index_op("add", index_op("mul", row, pitch), Position(axes[0]))
