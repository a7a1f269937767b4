"""Goes through a kernel's instructions, and through what each uses and makes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from dslc.program.expr import Expr, walk
from dslc.tile.ir import (
    Access,
    Accessing,
    Atomic,
    Buffer,
    Carried,
    Histogram,
    If,
    Instruction,
    Let,
    Load,
    Loop,
    Merged,
    Pack,
    Pick,
    Prefetch,
    Receive,
    Repeat,
    Store,
    Swap,
    Ticket,
    TileReduce,
    TileScan,
    Unpack,
    Value,
    Wait,
)


def instructions(body: tuple[Instruction, ...]) -> Iterator[Instruction]:
    """Every instruction, nested ones too, in the order written."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop | If):
            yield from instructions(instruction.body)
        if isinstance(instruction, If):
            yield from instructions(instruction.otherwise)


def with_steps_replaced(
    body: tuple[Instruction, ...], change: Callable[[Instruction], list[Instruction]]
) -> tuple[Instruction, ...]:
    """`change` gets each instruction, a loop or a branch after those within it."""

    def nested(step: Instruction) -> Instruction:
        if isinstance(step, If):
            step = replace(step, otherwise=with_steps_replaced(step.otherwise, change))
        return replace(step, body=with_steps_replaced(step.body, change)) if isinstance(step, Loop | If) else step

    return tuple(new for step in body for new in change(nested(step)))


def operands(instruction: Instruction) -> list[Expr]:
    """The expressions that an instruction uses itself, not those of its body."""
    found: list[Expr] = []

    def note(operand: Expr) -> Expr:
        found.append(operand)
        return operand

    map_operands(instruction, note)
    return found


def map_operands(instruction: Instruction, change: Callable[[Expr], Expr]) -> Instruction:
    def place(access: Access) -> Access:
        return replace(access, offset=change(access.offset), mask=change(access.mask))

    match instruction:
        case Let() | Swap() | Pick() | Repeat():
            return replace(instruction, value=change(instruction.value))
        case Load() | Prefetch() | Ticket() | Receive():
            return replace(instruction, access=place(instruction.access))
        case Wait():
            return Wait(place(instruction.access), change(instruction.least))
        case Store() | Atomic():
            return replace(instruction, access=place(instruction.access), value=change(instruction.value))
        case Unpack():
            return replace(instruction, value=cast(Value, change(instruction.value)))
        case TileScan():
            values, before = (tuple(map(change, part)) for part in (instruction.values, instruction.before))
            return replace(instruction, values=values, before=before)
        case TileReduce() | Pack():
            return replace(instruction, values=tuple(map(change, instruction.values)))
        case Histogram():
            return replace(instruction, bins=change(instruction.bins), mask=change(instruction.mask))
        case Loop():
            start, stop, step = map(change, (instruction.start, instruction.stop, instruction.step))
            carried = tuple(Carried(c.value, change(c.initial), change(c.update)) for c in instruction.carried)
            return replace(instruction, start=start, stop=stop, step=step, carried=carried)
        case If():
            merged = tuple(Merged(m.value, change(m.if_true), change(m.if_false)) for m in instruction.merged)
            return replace(instruction, condition=change(instruction.condition), merged=merged)
    return instruction


def results(instruction: Instruction) -> tuple[Value, ...]:
    """The values that are visible after an instruction."""
    match instruction:
        case Let() | Load() | Ticket() | Receive() | Histogram() | Pack() | Swap() | Pick() | Repeat():
            return (instruction.result,)
        case TileReduce() | Unpack():
            return instruction.results
        case TileScan():
            return (*instruction.results, *instruction.totals)
        case Loop():
            return tuple(carried.value for carried in instruction.carried)
        case If():
            return tuple(merged.value for merged in instruction.merged)
    return ()


def buffers_in(body: tuple[Instruction, ...]) -> set[Buffer]:
    return {step.access.buffer for step in instructions(body) if isinstance(step, Accessing)}


def values_in(body: tuple[Instruction, ...]) -> set[Value]:
    """The values that are used."""
    roots = [operand for instruction in instructions(body) for operand in operands(instruction)]
    return {node for node in walk(*roots) if isinstance(node, Value)}
