"""What is known of each card: its data sheet here, and in `fitted.json` what `python -m benchmarks.fit` measured."""

import json
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from dslc.errors import ArgumentError

FITTED = Path(__file__).with_name("fitted.json")
DEFAULT_ARCH = "sm_100"

WARP = 32
MOST_THREADS = 1024  # of a block
PORTABLE_CLUSTER = 8  # blocks, for which any part of a card with clusters has room
MOST_REGISTERS = 255  # of a thread
REGISTER_UNIT = 8  # a thread gets a multiple of so many
SCHEDULERS = 4  # of a multiprocessor, each of which issues one warp's instruction in a cycle
SECTOR = 32  # bytes, the least that a cache moves
LINE = 128  # bytes that the first-level cache serves in one cycle
PAGE = 1024  # bytes: a longer piece gains nothing more in memory
VIRTUAL_PAGE = 2 << 20  # bytes that share one translation of their addresses


@dataclass(frozen=True)
class Card:
    arch: str
    multiprocessors: int
    bandwidth: float  # bytes per microsecond
    clock: float  # cycles per microsecond
    cache_bytes: int  # of the second level
    access_bytes: int = 16  # the widest load or store
    converts_fp8: bool = True
    f64_cost: int = 3  # of an f64 operation, in f32 ones
    shared_bytes: int = 48 * 1024  # that a block may use without asking
    # Of one multiprocessor:
    registers: int = 65536
    threads: int = 2048
    blocks: int = 32
    near_bytes: int = 128 * 1024  # of the first-level cache
    shared_capacity: int = 228 * 1024

    @property
    def block_points(self) -> int:
        """The most values that a block can keep in registers, with room to work on them and for a second block."""
        return self.registers // 4

    @property
    def cluster(self) -> int:
        """The most blocks that can start together, and write to each other's shared memory."""
        if self.arch.startswith("sm_8"):
            return 1
        is_whole = self.arch in ("sm_90", "sm_100", "sm_103") and self.multiprocessors >= 128
        return PORTABLE_CLUSTER * (1 + is_whole)

    @property
    def instructions_per_byte(self) -> float:
        """How many instructions threads can run in the time that memory takes for one byte."""
        return self.multiprocessors * 4 * WARP * self.clock / self.bandwidth


_KB, _MB = 1 << 10, 1 << 20
_small = partial(Card, f64_cost=64, threads=1536, blocks=24, shared_capacity=100 * _KB)
_CARDS = {
    card.arch: card
    for card in (
        Card("sm_80", 108, 2.04e6, 1410, 40 * _MB, converts_fp8=False, shared_capacity=164 * _KB),
        _small("sm_86", 82, 0.94e6, 1700, 6 * _MB, converts_fp8=False, blocks=16),
        _small("sm_89", 128, 1.01e6, 2520, 72 * _MB),
        Card("sm_90", 132, 3.35e6, 1980, 50 * _MB),
        Card("sm_100", 148, 8e6, 1965, 126 * _MB, 32),
        *(Card(arch, 148, 8e6, 1965, 126 * _MB, 32, f64_cost=64) for arch in ("sm_103", "sm_110")),
        *(_small(arch, 170, 1.79e6, 2410, 96 * _MB, 32) for arch in ("sm_120", "sm_121")),
    )
}
_UNFITTED = "other"  # the table of cards that have none of their own. From an H200, but for `torn`.


def card_for(arch: str) -> Card:
    plain = arch.removesuffix("a")
    if plain not in _CARDS:
        raise ArgumentError(f"arch: expected one of {', '.join(_CARDS)}, got {arch!r}")
    return replace(_CARDS[plain], arch=plain)


@dataclass(frozen=True)
class Constants:
    """The fitted numbers of the cost model, for one card and one kind of backend."""

    # Registers of a thread: a base, and so many for each word or address that `Counts` names.
    base_registers: float
    loaded_registers: float
    kept_registers: float
    waiting_registers: float
    scanned_registers: float
    point_registers: float
    address_registers: float
    code_registers: float  # for the root of the number of instructions
    squeeze: float  # how many times its limit a thread can want before it spills
    # Instructions for each counted thing.
    arithmetic: float
    division: float
    indexing: float
    access: float
    mask: float
    element: float
    shuffle: float
    scan_step: float
    conversion: float
    loop_pass: float
    table_update: float
    prologue: float
    long_code: float  # the share that is added once the code outgrows the instruction cache
    # Cycles.
    wait: float  # for memory
    wait_in_loop: float  # more for each pass that waits
    wait_ahead: float  # the same, for a load that started a pass earlier
    wait_each: float  # the same, for each access, since a thread does not start all at once
    wait_each_ahead: float  # the same, where loads start in the pass before
    wait_in_scan: float  # more for each, in a loop that scans and does not load ahead
    ticket: float  # the same, for a ticket and a turn in a chain
    meeting: float  # the same, for the other blocks of a cluster
    barrier: float
    barrier_warp: float  # the same, for each warp of the block
    dependent_instruction: float
    independent: float  # how much each word that a thread holds lets its instructions overlap
    block_latency: float
    block_start: float  # between two blocks on one multiprocessor
    cluster_start: float  # the same again, for each doubling of a cluster
    line: float
    spill: float  # for a warp's word
    transfer: float  # that a block waits for each of its bytes
    transfer_in_clusters: float  # the same again for each doubling, since the slowest block counts
    in_step: float  # that a block takes for each cycle of its instructions
    in_step_at_barriers: float  # the same again, if its warps wait for each other
    in_step_in_loops: float  # the same again, if its passes wait for memory
    in_step_in_chains: float  # the same again, if later links wait for it
    in_step_in_clusters: float
    atomic_sector: float
    atomic_collision: float
    # Memory.
    efficiency: float  # the share of the data sheet's bandwidth that long reads get
    write: float  # what a written byte costs, in read ones
    turn: float  # what it costs to mix both
    spread: float  # the share that is lost when large blocks work far apart
    spread_bytes: float  # of a block that loses half of that
    piece: float  # bytes lost at each jump
    written_piece: float  # the same again, for a store
    torn: float  # the same again, for a store that fills a sector only in part
    evicted: float  # corrects the count of that name
    stalled: float  # likewise
    small_blocks: float  # the share that is lost with blocks of one warp
    cache_byte: float  # cycles of a multiprocessor for a byte from the second-level cache
    cache_write: float  # what a written byte costs there, in read ones
    unfilled: float  # the same, for each byte that a store leaves out of its sector
    cache_share: float  # of that cache, which holds a block's data for its next pass
    warm_share: float  # of it, which holds a launch's data from before
    # The whole.
    launch: float  # microseconds
    tail: float  # how much of a whole round of blocks the last few take
    cluster_slots: float  # the most blocks of clusters on one multiprocessor
    packing: float  # the share of the card that stays empty, for each doubling of a cluster
    few_waves: float  # the share that is lost while the card fills and drains, if that is all it does
    lockstep: float  # the share that is lost if few threads wait in many passes
    overlap: float  # the exponent with which the limits add up: the higher, the more the worst one alone counts
    # The search's caution: the share of its time that a launch is taken to lose for each of its `Risks`.
    safe_pressure: float  # the share of its registers that a thread may want with no risk of spills
    register_risk: float
    small_block_risk: float
    large_block_risk: float
    loop_risk: float
    narrow_risk: float
    unfilled_risk: float
    scattered_risk: float
    overhang_risk: float
    distant_risk: float


def kind_of(own_layout: bool) -> str:
    return "own_layout" if own_layout else "per_thread"


@cache
def constants_for(arch: str, own_layout: bool) -> Constants:
    table = json.loads(FITTED.read_text(encoding="utf-8"))
    return Constants(**table.get(arch, table[_UNFITTED])[kind_of(own_layout)])
