"""What a chain costs: its links' counts as one launch's, with the tickets, the waits and what the cache serves."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise

from dslc.plan.analysis.accesses import read_bytes
from dslc.plan.analysis.rows import reused_tensors
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.strides import Estimate
from dslc.plan.ir import Group, Stage
from dslc.plan.target import Target

_WAITS = 2  # that a block has in a chain: for its ticket, and for its row's counter
_TRIP = 1300  # cycles that one wait takes while memory is busy
_TICKET = 0.05  # collisions, since it takes one word of its sector
_CACHE_SHARE = 0.55  # that keeps data for any multiprocessor, since the cache's two halves hold copies
_USUAL_BLOCK = 16 * 1024  # bytes
_STALLED = 0.5  # the share of a wait that other blocks cannot fill
_HELD = 1 / 8  # of the registers, which hold data that waiting blocks have already loaded
_SPENT = 0.5  # how long data stay in the cache after their last use, against data that are still needed

_PEAKS = ("threads", "loaded", "kept", "waiting", "scanned", "addresses", "points", "pages")
_TOTALS = (
    *("blocks", "code", "read", "written", "cache_read", "cache_written", "reread", "far_reread"),
    *("unfilled", "pieces", "written_pieces", "torn", "compiling", "atomic_sectors", "collisions"),
)  # all other counts are those of an average block


@dataclass(frozen=True)
class Reuse:
    """The data that a chain reads again."""

    size: float  # bytes
    row: float  # bytes
    hops: int = 2  # from link to link, between one read and the next
    by_link: tuple[float, ...] = ()  # bytes

    def lost(self, lag: float, target: Target, others: float = 1) -> float:
        """The share that leaves the cache first, if `others` more bytes pass through it for each of these."""
        distance = min(self.row + lag, self.size) * (1 + _SPENT * others)
        return evicted(distance, target)

    def stalled(self, lag: float, target: Target, link: Counts | None = None) -> float:
        """The time that blocks wait in vain, as a share of that for reading the data.

        The lag has to cover all that is read while a block of `link` runs, and while its result is passed on.
        """
        card = target.card
        waits, block = (link.waits + link.waits_ahead, link.read / link.blocks) if link else (1, _USUAL_BLOCK)
        passing = (self.hops * _WAITS + waits) * _TRIP / card.clock * card.bandwidth / 2
        held = card.multiprocessors * card.registers * 4 * _HELD
        ratio: float = (1 + ((passing + card.multiprocessors * block) / (lag + held)) ** 4) ** 0.25
        return _STALLED * (ratio - 1)

    def lags(self, target: Target) -> dict[int, float]:
        """Lags in bytes, each with the bytes that it costs."""
        whole = 1 << target.card.cache_bytes.bit_length()
        lags = (whole >> shift for shift in range(2, 7))
        return {lag: self.size * (self.lost(lag, target) + self.stalled(lag, target)) for lag in lags}


def reuse_in(links: Sequence[Group], estimate: Estimate) -> Reuse:
    by_link = tuple(
        sum(map(read_bytes(link.statements, estimate).__getitem__, reused_tensors(links[:count])))
        for count, link in enumerate(links, 1)
    )
    first, size = links[0].link, max(*by_link, 1)
    assert first
    rows = math.prod(-(-estimate(index.stop) // estimate(band)) for index, band in first.rows)
    streaming = [number for number, group in enumerate(links) if group.link and group.link.streams]
    return Reuse(size, size / rows, max(later - earlier for earlier, later in pairwise(streaming)), by_link)


def evicted(distance: float, target: Target) -> float:
    """The share of data that the second-level cache has lost when they come again after `distance` bytes."""
    return 1 - 1 / (1 + (distance / (_CACHE_SHARE * target.card.cache_bytes)) ** 3)


def as_link(counts: Counts, threads: int, cached: float) -> Counts:
    """A launch's counts in a chain whose blocks have `threads`, if earlier links have just read `cached` bytes."""
    return replace(
        counts,
        threads=max(counts.threads, threads),
        tickets=1,
        collisions=counts.collisions + _TICKET * counts.blocks,
        read=max(counts.read - cached, 0),
    )


def start_microseconds(links: Sequence[Counts], target: Target) -> float:
    """For zeroing the counters, and for the first row to get through one link after the other."""
    return target.constants.launch + sum(_WAITS + link.waits for link in links[:-1]) * _TRIP / target.card.clock


def chain_counts(links: Sequence[Counts], reuse: Reuse, lag: float, target: Target) -> Counts:
    parts = [asdict(as_link(counts, 0, own)) for counts, own in zip(links, reuse.by_link, strict=True)]
    blocks = sum(counts.blocks for counts in links)

    def joined(name: str) -> float:
        values: list[float] = [part[name] for part in parts]
        if name in _PEAKS or name in _TOTALS:
            return max(values) if name in _PEAKS else sum(values)
        return sum(value * counts.blocks for value, counts in zip(values, links, strict=True)) / blocks

    counts = Counts(**{name: joined(name) for name in parts[0]})
    others = max((counts.read + counts.written + counts.far_reread) / reuse.size - 1, 0)
    stalled = max(reuse.stalled(lag, target, link) for link in links)
    counts.evicted = sum(reuse.by_link) * reuse.lost(lag, target, others)
    counts.stalled = sum(reuse.by_link) * stalled
    return counts


def launch_counts(stages: Sequence[Stage], links: Sequence[Counts], estimate: Estimate, target: Target) -> Counts:
    """Those of a planned launch, be it a chain or not, from each of its stages' own."""
    if len(stages) == 1:
        return links[0]
    reuse = reuse_in([stage.group for stage in stages], estimate)
    return chain_counts(links, reuse, stages[-1].lag / links[-1].blocks * reuse.size, target)
