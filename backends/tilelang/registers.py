"""The assembler does not know that a few registers less would let another block share a multiprocessor."""

import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from dslc.plan.analysis.accesses import multiple_above
from dslc.plan.cost.cards import REGISTER_UNIT, SCHEDULERS, WARP, Card

_FEW_THREADS = 1 / 3  # of a multiprocessor's; more of them hide memory's latency anyway
_LEAST_SHARE = 0.8  # of its registers, below which a kernel nearly always spills
_REGISTER_COUNT, _FRAME_SIZE, _SIZED = 0x2F, 0x11, 4  # in a cubin's table of attributes


class Usage(NamedTuple):
    registers: int
    stack_bytes: int


def with_room_for_a_block(code: str, threads: int, card: Card, assemble: Callable[[str], bytes]) -> bytes:
    """The cubin of `code`. If few blocks fit, it is made again for more, unless that spills."""
    cubin = assemble(code)
    usage = usage_of(cubin)
    blocks = resident_blocks(usage.registers, threads, card)
    fewer = range(usage.registers, int(usage.registers * _LEAST_SHARE), -1)
    more = next((found for count in fewer if (found := resident_blocks(count, threads, card)) > blocks), None)
    if more is None or blocks * threads > card.threads * _FEW_THREADS:
        return cubin
    squeezed = assemble(re.sub(r"__launch_bounds__\([^)]*\)", f"__launch_bounds__({threads}, {more})", code))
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
