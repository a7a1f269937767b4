"""What makes a launch's predicted time less certain. Of two that seem equal, the search takes the safer one."""

from dataclasses import dataclass
from math import log2

from dslc.plan.cost.cards import LINE, MOST_REGISTERS, WARP, Card, Constants
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import most, pressure, wanted_registers

_LONGEST_CODE = 3000  # instructions of a thread, past which compiling takes seconds
_LONGEST_COMPILE = 3  # seconds, which are worth a tenth of a launch's time
_SAFE_PRESSURE_CAPPED = 0.5  # past which a large block may have its multiprocessor to itself
_USUAL_THREADS = 128, 256  # of a block
_LOOP_COST = 0.003  # of two plans that seem equal, the one without a loop reads better


@dataclass
class Risks:
    """Each is a number of doublings."""

    small_block: float
    large_block: float
    loop: float  # of a thread's passes
    narrow: float  # of the accesses, against the widest, which a faster memory than the fitted one would feel
    unfilled: float  # of the sectors that stores touch, against whole ones
    scattered: float  # of the cache lines that warps touch, against whole lines read once
    overhang: float  # of the tiles' points, against those within their ranges
    distant: float  # of the pages of virtual memory that a block works in at once


def risks_of(counts: Counts, access_bytes: int) -> Risks:
    capacity = counts.accesses * counts.threads * counts.blocks * access_bytes
    touched = counts.lines * LINE * counts.threads / WARP * counts.blocks
    return Risks(
        log2(max(_USUAL_THREADS[0] / counts.threads, 1)),
        log2(max(counts.threads / _USUAL_THREADS[1], 1)),
        log2(1 + counts.passes),
        log2(max(capacity / (counts.cache_read + counts.cache_written + 1), 1)),
        log2(1 + counts.unfilled / (counts.written + 1)),
        log2(max(touched / (counts.read + counts.written + 1), 1)),
        log2(1 + counts.overhang),
        log2(counts.pages),
    )


def markup(counts: Counts, risks: Risks, card: Card, k: Constants) -> float:
    """How much worse than its time a launch is. It uses only operators, so that fitting can pass arrays through it."""
    slow_to_compile = ((counts.code / _LONGEST_CODE) ** 2 + (counts.compiling / _LONGEST_COMPILE) ** 4) / 10
    is_capped = card.registers // counts.threads < MOST_REGISTERS
    safe = k.safe_pressure + (_SAFE_PRESSURE_CAPPED - k.safe_pressure) * is_capped
    spills = most(pressure(counts, card, k) - safe, 0) ** 2 + k.register_risk * wanted_registers(counts, k)
    block = k.small_block_risk * risks.small_block + k.large_block_risk * risks.large_block
    loops = k.loop_risk * risks.loop + _LOOP_COST * (counts.passes > 0)
    accesses = k.narrow_risk * risks.narrow + k.unfilled_risk * risks.unfilled + k.scattered_risk * risks.scattered
    grid = k.overhang_risk * risks.overhang + k.distant_risk * risks.distant
    return 1 + slow_to_compile + spills + block + loops + accesses + grid
