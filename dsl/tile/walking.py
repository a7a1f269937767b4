"""Goes through a kernel's instructions, and through what each uses and makes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import cast

from dslc.program.expr import Expr, walk
from dslc.tile.ir import (
    Access,
    Accessing,
    Atomic,
    Body,
    Buffer,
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


def with_bodies_changed(body: Body, change: Callable[[Body], Iterable[Instruction]]) -> Body:
    """`change` gets the body of each loop and branch, the innermost first, and then this one."""

    def nested(step: Instruction) -> Instruction:
        if isinstance(step, Loop | If):
            step = replace(step, body=with_bodies_changed(step.body, change))
        return replace(step, otherwise=with_bodies_changed(step.otherwise, change)) if isinstance(step, If) else step

    return tuple(change(tuple(map(nested, body))))


def with_steps_replaced(body: Body, change: Callable[[Instruction], list[Instruction]]) -> Body:
    return with_bodies_changed(body, lambda steps: (new for step in steps for new in change(step)))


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
            carried = tuple(replace(c, initial=change(c.initial), update=change(c.update)) for c in instruction.carried)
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
