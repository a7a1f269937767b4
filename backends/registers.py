"""Corrects the assembler's choice of how many registers to use, where that is plainly too many or too few."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dslc.plan.analysis.accesses import multiple_above
from dslc.plan.cost.cards import REGISTER_UNIT, SCHEDULERS, WARP, Card
from dslc.tile.ir import Instruction, Kernel, Load, Loop, Value, held

_FEW_THREADS = 1 / 3  # of a multiprocessor's; more of them hide memory's latency anyway
_MOST_SAVED = 30  # registers; a kernel that must give up as many nearly always spills
_OWN_REGISTERS = 8  # that a thread needs beside its data
_ROOMY = 64  # registers, with which a multiprocessor still holds half of its threads
_REGISTER_COUNT, _FRAME_SIZE, _SIZED = 0x2F, 0x11, 4  # in a cubin's table of attributes


class Usage(NamedTuple):
    registers: int
    stack_bytes: int


Assemble = Callable[[int], bytes]  # gives the cubin for so many blocks on a multiprocessor


def with_room_for_loads(cubin: bytes, kernel: Kernel, card: Card, assemble: Assemble) -> bytes:
    """To save registers, the assembler may make a thread's loads wait for each other. It is then allowed more."""
    usage, blocks = usage_of(cubin), min(card.registers // (_ROOMY * kernel.threads), card.blocks)
    if usage.registers >= _words_in_flight(kernel.body) + _OWN_REGISTERS or usage.registers >= _ROOMY:
        return cubin
    roomier = assemble(blocks)
    return roomier if usage_of(roomier).stack_bytes <= usage.stack_bytes else cubin


def _words_in_flight(body: Sequence[Instruction]) -> float:
    """What a thread loads and carries in this body, and in the fullest of its loops."""

    def words(value: Value) -> float:
        return max(held(value.axes) * value.dtype.size / 4, 1)

    loops = (
        _words_in_flight(step.body) + sum(words(each.value) for each in step.carried)
        for step in body
        if isinstance(step, Loop)
    )
    return max([sum(words(step.result) for step in body if isinstance(step, Load)), *loops])


def with_room_for_a_block(cubin: bytes, threads: int, card: Card, assemble: Assemble) -> bytes:
    """If few blocks fit, and a few registers less would let in another, it is made again, unless that spills."""
    usage = usage_of(cubin)
    blocks = resident_blocks(usage.registers, threads, card)
    fewer = range(usage.registers, usage.registers - _MOST_SAVED, -1)
    more = next((found for count in fewer if (found := resident_blocks(count, threads, card)) > blocks), None)
    if more is None or blocks * threads > card.threads * _FEW_THREADS:
        return cubin
    squeezed = assemble(more)
    return squeezed if usage_of(squeezed).stack_bytes <= usage.stack_bytes else cubin


def resident_blocks(registers: int, threads: int, card: Card) -> int:
    """Each scheduler has its own share of the registers, and gives them out by warps."""
    of_warp = multiple_above(max(registers, 1), REGISTER_UNIT) * WARP
    warps = SCHEDULERS * (card.registers // SCHEDULERS // of_warp)
    return min(warps * WARP // threads, card.threads // threads, card.blocks)


def usage_of(cubin: bytes) -> Usage:
    """Read from the cubin, since NVRTC prints no statistics for what it has cached."""
    table, at, found = _section(cubin, b".nv.info"), 0, {_REGISTER_COUNT: 0, _FRAME_SIZE: 0}
    while at < len(table):
        form, attribute, size = struct.unpack_from("<BBH", table, at)
        if form == _SIZED and attribute in found:
            found[attribute] = max(found[attribute], *struct.unpack_from("<I", table, at + 8))
        at += 4 + size * (form == _SIZED)
    return Usage(*found.values())


def _section(elf: bytes, wanted: bytes) -> bytes:
    start, stride, count, of_names = struct.unpack_from("<Q10xHHH", elf, 0x28)
    sections = [struct.unpack_from("<I20xQQ", elf, start + number * stride) for number in range(count)]
    names = sections[of_names][1]
    return b"".join(elf[at : at + size] for name, at, size in sections if elf.startswith(wanted + b"\0", names + name))
