"""From counts to microseconds. It uses only operators, so that fitting can pass arrays through it."""

from dslc.plan.cost.cards import MOST_REGISTERS, PAGE, REGISTER_UNIT, SCHEDULERS, WARP, Card, Constants
from dslc.plan.cost.counts import Counts

_COPYING_THREADS, _COPIED_BYTES = 256, 8192  # of a block
_MANY_PASSES, _FEW_THREADS = 12, 768  # of a multiprocessor
_RESERVED_BYTES = 1024  # of shared memory, which the driver takes for each block
_CACHED_CODE = 1500  # instructions


def least(a: float, b: float) -> float:
    return a * (a <= b) + b * (a > b)


def most(a: float, b: float) -> float:
    return a * (a >= b) + b * (a < b)


def _share_beyond(demand: float, capacity: float) -> float:
    """Goes smoothly from 0 to 1 as the demand passes the capacity."""
    return 1 - 1 / (1 + (demand / capacity) ** 3)


def _register_limit(counts: Counts, card: Card) -> float:
    return least(MOST_REGISTERS, card.registers / counts.threads)


def wanted_registers(counts: Counts, k: Constants) -> float:
    """What a thread would take if there were no limit."""
    data = k.loaded_registers * counts.loaded + k.kept_registers * counts.kept + k.point_registers * counts.points
    data = data + k.scanned_registers * counts.scanned + k.waiting_registers * counts.waiting
    code: float = k.code_registers * counts.code**0.5
    return k.base_registers + data + k.address_registers * counts.addresses + code


def registers(counts: Counts, card: Card, k: Constants) -> float:
    return least(wanted_registers(counts, k), _register_limit(counts, card))


def pressure(counts: Counts, card: Card, k: Constants) -> float:
    """Past 1, the assembler has to squeeze, and soon to spill."""
    return wanted_registers(counts, k) / _register_limit(counts, card)


def occupancy(counts: Counts, card: Card, k: Constants) -> float:
    """The blocks that a multiprocessor holds at once. Smooth, since registers are only estimated."""
    by_registers = card.registers / ((registers(counts, card, k) + REGISTER_UNIT / 2) * counts.threads) - 0.4
    slots = card.blocks + (k.cluster_slots - card.blocks) * (counts.cluster_doublings > 0)
    slots = least(slots, card.shared_capacity // (counts.shared_bytes + _RESERVED_BYTES))
    return most(least(least(slots, card.threads / counts.threads), by_registers), 1)


def lost_rereads(counts: Counts, card: Card, k: Constants) -> float:
    running = least(counts.blocks, occupancy(counts, card, k) * card.multiprocessors)
    return counts.reread * _share_beyond(running * counts.block_bytes, k.cache_share * card.cache_bytes)


def memory_bytes(counts: Counts, card: Card, k: Constants) -> float:
    """The bytes that pass to and from memory, if the cache starts out holding none of them."""
    again = counts.far_reread + k.evicted * counts.evicted
    return counts.read + counts.written + again + lost_rereads(counts, card, k)


def _streaming_time(read: float, written: float, card: Card, k: Constants) -> float:
    """The microseconds of long accesses. Memory loses time in turning from reads to writes and back."""
    turning = k.turn * read * written / (read + written + 1)
    cold = _share_beyond(read + written, k.warm_share * card.cache_bytes)
    return cold * (read + k.write * written + turning) / (k.efficiency * card.bandwidth)


def _instructions(counts: Counts, k: Constants) -> float:
    """Of one thread."""
    return (1 + k.long_code * _share_beyond(counts.code, _CACHED_CODE)) * (
        k.prologue
        + k.arithmetic * counts.arithmetic
        + k.division * counts.division
        + k.indexing * counts.indexing
        + k.access * counts.accesses
        + k.mask * counts.masked
        + k.element * counts.elements
        + k.shuffle * counts.shuffles
        + k.scan_step * counts.scan_steps
        + k.conversion * counts.conversions
        + k.loop_pass * counts.passes
        + k.table_update * counts.table_updates
    )


def limits(counts: Counts, card: Card, k: Constants) -> dict[str, float]:
    """How many microseconds each part of the card would need on its own."""
    warps, instructions = counts.threads / WARP, _instructions(counts, k)
    spilled = most(wanted_registers(counts, k) - k.squeeze * _register_limit(counts, card), 0) * (1 + counts.passes)
    # The cycles for which one block keeps each part of its multiprocessor busy.
    through_cache = counts.cache_read + k.cache_write * counts.cache_written + k.unfilled * counts.unfilled
    through_cache = through_cache / counts.blocks
    cycles = {
        "the second-level cache": k.cache_byte * through_cache,
        "the first-level cache": k.line * warps * counts.lines,
        "instructions": warps * instructions / SCHEDULERS,
        "spilled registers": k.spill * warps * spilled,
        "starting blocks": k.block_start + k.cluster_start * counts.cluster_doublings,
        "atomics": k.atomic_sector * counts.atomic_sectors / counts.blocks,
    }
    # A block also waits, and its steps follow each other. Only other blocks can fill those gaps.
    cold = _share_beyond(counts.read + counts.written, k.warm_share * card.cache_bytes)
    # Among the many tests of a scan or a ragged range, the assembler has too few predicates to start loads together.
    in_turn = k.wait_in_scan * (counts.scanned + counts.straggling > 0) * (counts.passes > 0)
    each = (k.wait_each + in_turn) * (counts.waits_ahead == 0) + k.wait_each_ahead * (counts.waits_ahead > 0)
    waiting = k.wait * counts.waits + k.wait_ahead * counts.waits_ahead + each * counts.accesses
    waiting = waiting + k.wait_in_loop * least(counts.waits, counts.passes)
    waiting = (waiting + k.ticket * counts.tickets) * (1 + cold) / 2
    in_step = k.in_step + k.in_step_at_barriers * counts.barriers / (counts.barriers + 0.5)
    in_step = in_step + k.in_step_in_loops * least(counts.waits / (counts.passes + 1), 1) * (counts.passes > 1)
    in_step = in_step + k.in_step_in_chains * counts.tickets + k.in_step_in_clusters * (counts.cluster_doublings > 0)
    transfer = k.transfer + k.transfer_in_clusters * counts.cluster_doublings
    working = transfer * through_cache + in_step * (cycles["instructions"] + cycles["the first-level cache"])
    meeting = (k.barrier + k.barrier_warp * warps) * counts.barriers + k.meeting * counts.meetings
    held = counts.loaded + counts.kept + counts.waiting
    dependent = k.dependent_instruction * instructions / (1 + k.independent * held)
    lifetime = k.block_latency + waiting + meeting + dependent + working

    # The blocks and the waves of the busiest multiprocessor.
    blocks = _rounded_up(counts.blocks / card.multiprocessors, k) * (1 + k.packing * counts.cluster_doublings)
    waves = most(_rounded_up(blocks / occupancy(counts, card, k), k), 1)
    times = {name: blocks * count / card.clock for name, count in cycles.items()}
    times["atomics"] = times["atomics"] + k.atomic_collision * counts.collisions / card.clock
    # The last blocks have the card to themselves, and so run about twice as fast.
    times["latency"] = (waves + counts.straggling / 2) * lifetime / card.clock

    moved = memory_bytes(counts, card, k)
    spread = k.spread * counts.block_bytes / (counts.block_bytes + k.spread_bytes)
    jumps = k.piece * counts.pieces + k.written_piece * counts.written_pieces + k.torn * counts.torn
    lost = (k.stalled * counts.stalled + jumps) / (moved + 1)
    # Data that fit the second-level cache tend to be in it, and then a second read costs as much as the first.
    # Further ones are bound by that cache alone.
    fitting = 1 - _share_beyond(counts.read + counts.written, card.cache_bytes)
    again = least(most(counts.cache_read - counts.read, 0), counts.read) * fitting
    wasted = (moved + again) / (counts.read + counts.written + 1) + lost + spread
    wasted = wasted + k.small_blocks / warps
    return {"memory": _streaming_time(counts.read, counts.written, card, k) * wasted, **times}


def _rounded_up(share: float, k: Constants) -> float:
    """A blend, since a last round that is not full runs faster, and sizes are only estimated."""
    return share + k.tail * (-(-share // 1) - share) + (1 - k.tail) * most(1 - share, 0)


def microseconds(counts: Counts, card: Card, k: Constants) -> float:
    parts = list(limits(counts, card, k).values())
    scale = sum(parts)  # keeps the powers in range
    combined: float = scale * sum([(part / scale) ** k.overlap for part in parts]) ** (1 / k.overlap)
    resident = occupancy(counts, card, k)
    waves = counts.blocks / card.multiprocessors / resident
    # Blocks that start together and take many equal passes stay in step, so all of them wait at once.
    in_step = _share_beyond(counts.waits, _MANY_PASSES) * (1 - _share_beyond(resident * counts.threads, _FEW_THREADS))
    return k.launch + combined * (1 + k.few_waves / (1 + waves) + k.lockstep * in_step)


def least_microseconds(read: float, written: float, card: Card, k: Constants) -> float:
    """About what the best launch that moves so many bytes would take: a plain copy."""
    moved = read + written + 1
    blocks = max(moved / _COPIED_BYTES, min(card.multiprocessors, moved / PAGE), 1)
    copy = Counts(blocks, _COPYING_THREADS, waits=1, read=read, written=written, pieces=moved / PAGE)
    copy.written_pieces = written / PAGE
    copy.cache_read, copy.cache_written, copy.block_bytes = read, written, moved / blocks
    return microseconds(copy, card, k)
