"""How many threads a block has, and how many points each takes. The numbers were measured on Hopper."""

import math
from dataclasses import dataclass, replace

from dslc.plan.cost import MOST_RESIDENT, arithmetic, bytes_a_point, power_above, power_below
from dslc.plan.survey import Survey
from dslc.program.expr import Index

WARP = 32
MOST_THREADS = 1024
_MOST_INSTRUCTIONS = 1024  # of a thread in one tile, which bounds compile time
_CACHE_LINE = 128  # bytes
_BYTES_IN_FLIGHT = 64  # that a thread of a pointwise launch reads and writes
_LEAST_BLOCK_BYTES = 4096  # with fewer, blocks cannot be started as fast as they finish
_REGISTERS_BESIDE = 32
_CHEAP_POINT = 16  # instructions
_ANY = 1 << 16


@dataclass(frozen=True)
class Budget:
    threads: int
    work: int  # points a thread
    width: int = _ANY  # the most values of the fastest index in a tile


def budget_for(survey: Survey, main: list[Index], taken: int) -> Budget:
    """For the indices `main` of the largest nest, fastest first. Its other indices have `taken` points in a tile."""
    context, card, tuning = survey.context, survey.context.target.card, survey.context.target.tuning
    if not main:
        return Budget(4 * WARP, 1)
    inner = [index for index in main if index not in survey.grid]
    vector = survey.vector(main[0], _ANY)
    streams = survey.streams(main[0], set(main[:2])) or [4]
    share = context.points(survey.grid) / card.multiprocessors
    cost = arithmetic(*(statement.value for statement in survey.statements), along=main[0])
    fitting = power_below(card.registers / 512 / survey.registers_a_point(set(main[:2])))
    row = math.prod(power_above(context.length(index)) for index in inner)
    # One element an access takes many registers for addresses, so a cheap row is better read twice.
    longest = MOST_RESIDENT if vector > 1 or survey.scanned or cost > _CHEAP_POINT else MOST_RESIDENT // 4
    resident = main[0] in inner and row <= min(longest, 512 * fitting)
    if resident:
        budget = _resident_rows(survey, inner, vector, share, fitting)
    elif survey.stepped:
        return Budget(2 * WARP, power_below(min(share / 2048, 2)))
    elif not inner:
        budget = (_counting if survey.persistent else _pointwise)(survey, main, vector, sum(streams), share)
    elif main[0] in inner:
        budget = _long_rows(survey, main[0], row, share)
    else:
        budget = _columns(survey, vector, min(streams), share)
    work = power_below(budget.work * 2.0**tuning.work / taken)
    if not resident:
        work = min(work, max(power_below(min(fitting, _MOST_INSTRUCTIONS / max(cost, 1))), vector))
    return replace(budget, threads=min(max(int(budget.threads * 2.0**tuning.threads), WARP), MOST_THREADS), work=work)


def work_beside(survey: Survey, indices: list[Index], work: int) -> int:
    """The points a thread of a smaller nest: as many as in the largest, unless each has many loads of its own."""
    if not indices or survey.vector(indices[0], _ANY) > 1:
        return work
    return min(work, power_below(_REGISTERS_BESIDE / survey.registers_a_point(set(indices))))


# Below, `share` is the grid's points for each multiprocessor, and `moved` the bytes of one point.


def _pointwise(survey: Survey, main: list[Index], vector: int, moved: int, share: float) -> Budget:
    if vector == 1:
        # Gathers and windows read most elements several times, and then from the cache.
        moved = min(moved, round(2 * bytes_a_point(survey.statements, survey.grid, survey.context)) or 1)
    # What a thread works out once, such as a gathered row or the numbers of its tile, wants more points to serve.
    in_flight = _BYTES_IN_FLIGHT * (2 if len(main) > 2 or vector == 1 else 1)
    return Budget(128, max(min(power_below(in_flight / moved), power_below(share / 256)), vector))


def _counting(survey: Survey, _: list[Index], vector: int, moved: int, share: float) -> Budget:
    """Each block ends by adding its table to the same few addresses, so few large blocks are best if they fit."""
    light = survey.context.target.features.shared_atomics and len(survey.accesses) <= 4
    if light and share >= 16 * MOST_THREADS:
        return Budget(MOST_THREADS, max(power_below(_BYTES_IN_FLIGHT / 2 / moved), vector))
    return Budget(256, max(power_below(_BYTES_IN_FLIGHT / moved), vector))


def _resident_rows(survey: Survey, inner: list[Index], vector: int, share: float, fitting: int) -> Budget:
    lengths = [survey.context.length(index) for index in inner]
    row = math.prod(map(power_above, lengths))
    work = 32 if row >= 8192 and vector > 1 else 16 if share * row >= 1 << 14 else max(vector, row // 256)
    if row // work > 256 and len(inner) > 1:
        work *= 2
    if not survey.context.target.features.own_layout and math.prod(lengths) * 4 < row * 3 and row // work > 128:
        work *= 2  # the registers that would only hold padding are dropped later
    work = max(min(work, fitting), vector)
    moved = max(sum(survey.weights.values()) / survey.context.points(survey.nests[0]), 1)
    busy = min(power_below(_LEAST_BLOCK_BYTES / moved / work), 256)
    return Budget(max(row // work, 128 if row > 256 else 64, busy), work)


def _long_rows(survey: Survey, index: Index, row: int, share: float) -> Budget:
    if survey.is_read_twice(index):
        # Few rows at a time, so that the cache still holds them for the second pass.
        if row <= 2 * MOST_RESIDENT:
            return Budget(512, 8)
        # A backend's own layout takes a few more registers, which would leave room for one such block and not two.
        return Budget(256 if survey.context.target.features.own_layout else 512, 16)
    return Budget(256 if share >= 4 else 512, 16)


def _columns(survey: Survey, vector: int, element_size: int, share: float) -> Budget:
    """Narrow strips make more blocks, whose threads then share the rows."""
    width = max(power_below(share / 8), _CACHE_LINE // element_size)
    return Budget(128, 4 * vector if width >= 128 * vector else 64 if survey.scanned else 32, width)
