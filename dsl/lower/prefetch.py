"""Starts each pass's loads during the pass before it, for loops in blocks too few to hide the wait otherwise."""

from dataclasses import replace

from dslc.lower.arithmetic import index_op
from dslc.lower.builder import Builder
from dslc.program.build import all_of, const, folded, op
from dslc.program.expr import Expr, Op, rewriter, walk
from dslc.tile.ir import Carried, Instruction, Load, Loop
from dslc.tile.walking import operands, results


def load_ahead(body: tuple[Instruction, ...], builder: Builder) -> tuple[Instruction, ...]:
    done: list[Instruction] = []
    for instruction in body:
        if not isinstance(instruction, Loop):
            done.append(instruction)
        elif any(isinstance(inner, Loop) for inner in instruction.body):
            done.append(replace(instruction, body=load_ahead(instruction.body, builder)))
        else:
            done += _pipelined(instruction, builder)
    return tuple(done)


def _folded(node: Expr) -> Expr:
    """The tile IR's casts go step by step, and must not be joined."""
    if isinstance(node, Op) and node.name == "index_add" and node.args[0] == const(0, node.dtype):
        return node.args[1]
    is_second_cast = isinstance(node, Op) and node.name == "cast" and isinstance(node.args[0], Op)
    return node if is_second_cast else folded(node)


def _pipelined(loop: Loop, builder: Builder) -> list[Instruction]:
    varying = {*results(loop), *(result for step in loop.body for result in results(step))}
    loads = [
        step
        for step in loop.body
        if isinstance(step, Load) and not step.access.buffer.written and varying.isdisjoint(walk(*operands(step)))
    ]

    def moved(counter: Expr, suffix: str) -> list[Load]:
        move, runs = rewriter(_folded, {loop.counter: counter}), op("lt", counter, loop.stop)
        return [
            Load(
                builder.value(f"{load.result.name}_{suffix}", load.result.dtype, load.result.axes),
                replace(load.access, offset=move(load.access.offset), mask=all_of([runs, move(load.access.mask)])),
                load.zeroed,
            )
            for load in loads
        ]

    first, following = moved(loop.start, "first"), moved(index_op("add", loop.counter, loop.step), "next")
    carried = [Carried(*(load.result for load in three)) for three in zip(loads, first, following, strict=True)]
    rest = [step for step in loop.body if step not in loads]
    return [*first, replace(loop, carried=(*loop.carried, *carried), body=(*following, *rest))]
