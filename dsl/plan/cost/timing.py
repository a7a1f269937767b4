"""From counts to microseconds. It uses only operators, so that fitting can pass arrays through it."""

from dslc.plan.cost.cards import MOST_REGISTERS, PAGE, WARP, Card, Constants
from dslc.plan.cost.counts import Counts

_SCHEDULERS = 4  # of a multiprocessor, each of which issues one warp's instruction in a cycle
_REGISTER_UNIT = 8


def _least(a: float, b: float) -> float:
    return a * (a <= b) + b * (a > b)


def _most(a: float, b: float) -> float:
    return a * (a >= b) + b * (a < b)


def _share_beyond(demand: float, capacity: float) -> float:
    """Goes smoothly from 0 to 1 as the demand passes the capacity."""
    return 1 - 1 / (1 + (demand / capacity) ** 3)


def _register_limit(counts: Counts, card: Card) -> float:
    return _least(MOST_REGISTERS, card.registers / counts.threads)


def registers(counts: Counts, card: Card, k: Constants) -> float:
    wanted = (
        k.loaded_registers * counts.loaded + k.kept_registers * counts.kept + k.address_registers * counts.addresses
    )
    return _least(k.base_registers + wanted, _register_limit(counts, card))


def occupancy(counts: Counts, card: Card, k: Constants) -> float:
    """The blocks that a multiprocessor holds at once. Smooth, since registers are only estimated."""
    by_registers = card.registers / ((registers(counts, card, k) + _REGISTER_UNIT / 2) * counts.threads) - 0.4
    return _most(_least(_least(card.blocks, card.threads / counts.threads), by_registers), 1)


def memory_bytes(counts: Counts, card: Card, k: Constants) -> float:
    """The bytes that pass to and from memory, if the cache starts out holding none of them."""
    running = _least(counts.blocks, occupancy(counts, card, k) * card.multiprocessors)
    lost = _share_beyond(running * counts.block_bytes, k.cache_share * card.cache_bytes)
    return counts.read + counts.written + counts.far_reread + counts.reread * lost


def limits(counts: Counts, card: Card, k: Constants) -> dict[str, float]:
    """How many microseconds each part of the card would need on its own."""
    spilled = _most(k.base_registers + k.spill_registers * counts.kept - _register_limit(counts, card), 0)
    instructions = (
        k.prologue
        + k.arithmetic * counts.arithmetic
        + k.indexing * counts.indexing
        + k.access * counts.accesses
        + k.shuffle * counts.shuffles
        + k.scan_step * counts.scan_steps
        + k.conversion * counts.conversions
        + k.loop_pass * counts.passes
        + k.table_update * counts.table_updates
        + k.spill * spilled * (1 + counts.passes)
    )
    busy = _least(counts.blocks, card.multiprocessors)
    # The blocks of the busiest multiprocessor.
    blocks = _most(counts.blocks / card.multiprocessors + k.tail, 1)
    warps = blocks * counts.threads / WARP
    waves = _most(counts.blocks / card.multiprocessors / occupancy(counts, card, k) + k.tail, 1)
    cold = _share_beyond(counts.read + counts.written, k.warm_share * card.cache_bytes)
    waiting = (k.wait * counts.waits + k.wait_ahead * counts.waits_ahead) * (1 + cold) / 2
    latency = k.block_latency + waiting + k.barrier * counts.barriers + k.dependent_instruction * instructions
    moved = memory_bytes(counts, card, k) + (k.write - 1) * counts.written + k.piece * counts.pieces
    cycles = {
        "the second-level cache": k.cache_byte * (counts.cache_read + k.cache_write * counts.cache_written) / busy,
        "the first-level cache": k.line * warps * counts.lines,
        "instructions": warps * instructions / _SCHEDULERS,
        "latency": waves * latency,
        "starting blocks": k.block_start * blocks,
        "atomics": k.atomic_sector * counts.atomic_sectors / busy + k.atomic_collision * counts.collisions,
    }
    times = {name: count / card.clock for name, count in cycles.items()}
    return {"memory": cold * moved / (k.efficiency * card.bandwidth), **times}


def microseconds(counts: Counts, card: Card, k: Constants) -> float:
    parts = list(limits(counts, card, k).values())
    scale = sum(parts)  # keeps the powers in range
    combined: float = scale * sum([(part / scale) ** k.overlap for part in parts]) ** (1 / k.overlap)
    return k.launch + combined


def least_microseconds(read: float, written: float, card: Card, k: Constants) -> float:
    """About what the best launch that moves so many bytes would take."""
    cold = _share_beyond(read + written, k.warm_share * card.cache_bytes)
    moved = read + k.write * written + k.piece * (read + written) / PAGE
    shortest = (k.block_latency + k.wait) / card.clock
    return k.launch + max(cold * moved / (k.efficiency * card.bandwidth), shortest)
