"""Searches the links of a chain as launches of their own, and then judges them together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.chains import as_link, chain_counts, reuse_in, start_microseconds
from dslc.plan.cost.counts import Counts
from dslc.plan.cost.timing import wanted_registers
from dslc.plan.ir import Group, Stage
from dslc.plan.schedule import Option
from dslc.plan.search.judge import Judge
from dslc.plan.search.launch import LaunchSearch

_THREADS = (128, 256, 512)  # the likeliest first
_FEW_REGISTERS = 64
_OFFERED = 2  # lags


class _LinkJudge(Judge):
    """Judges a link as if all blocks of the chain were like its own."""

    def __init__(self, outer: Judge, threads: int, cached: float, stalled: Callable[[Counts], float]) -> None:
        vars(self).update(vars(outer))
        self._outer, self._threads, self._cached, self._stalled = outer, threads, cached, stalled

    @property
    def effort(self) -> int:
        return self._outer.effort

    @effort.setter
    def effort(self, spent: int) -> None:
        self._outer.effort = spent

    def time(self, counts: Counts) -> float:
        """More threads than the chain's would leave some idle in all other links."""
        excess = max(counts.threads / self._threads, 1)
        return super().time(as_link(counts, self._threads, self._cached)) * excess**2 * (1 + self._stalled(counts))

    def score(self, counts: Counts) -> float:
        """Blocks that wait keep their places, so a chain needs room for many. One link's registers count for all."""
        greed = max(wanted_registers(counts, self._constants) / _FEW_REGISTERS, 1)
        return super().score(counts) * math.sqrt(greed)

    def least(self, read: float, written: float) -> float:
        return super().least(max(read - self._cached, 0), written)


class ChainSearch:
    def __init__(self, groups: Sequence[Group], places: slice, context: Context, judge: Judge) -> None:
        """`places` says which of a plan's groups are the links."""
        self.places, self._target, self._judge = places, context.target, judge
        links = groups[places]
        self._reuse = reuse_in(links, context.estimate)
        name, lags = links[-1].members[-1], self._reuse.lags(context.target)
        likely = {lag: Work(lags[lag]) for lag in sorted(lags, key=lags.__getitem__)[:_OFFERED]}
        threads = context.choose(f"threads of the chain to {name}", dict.fromkeys(_THREADS, Work(self._reuse.size)))
        self._lag = context.choose(f"lag of the chain to {name}", likely, _is_lag)
        stalled = partial(self._reuse.stalled, self._lag, context.target)
        self.judges = [_LinkJudge(judge, threads, cached, stalled) for cached in self._reuse.by_link]

    @property
    def most_saved(self) -> float:
        """Microseconds, against the least that the links would take as launches."""
        return sum(self._judge.least(cached, 0) for cached in self._reuse.by_link[1:])

    def gain(self, launches: Sequence[LaunchSearch]) -> float:
        """By how much the chain's score is below the sum of its links' own."""
        best = [launch.best for launch in launches[self.places]]
        counts = [form.tiles.best.counts for form in best]
        together = self._judge.time(chain_counts(counts, self._reuse, self._lag, self._target))
        apart = sum(judge.time(own) for judge, own in zip(self.judges, counts, strict=True))
        return sum(form.score for form in best) * (1 - (together + start_microseconds(counts, self._target)) / apart)

    def joined(self, stages: Sequence[Stage], launches: Sequence[LaunchSearch]) -> Iterator[Stage]:
        """The links' stages, each with its lag in blocks."""
        for stage, launch in zip(stages[self.places], launches[self.places], strict=True):
            link, blocks = stage.group.link, launch.best.tiles.best.counts.blocks
            lag = blocks * min(self._lag / self._reuse.size, 1) if link and link.number and link.streams else 0
            yield replace(stage, lag=math.ceil(lag))


def chains_in(groups: Sequence[Group], context: Context, judge: Judge) -> list[ChainSearch]:
    starts = [place for place, group in enumerate(groups) if not (group.link and group.link.number)]
    spans = pairwise([*starts, len(groups)])
    return [ChainSearch(groups, slice(start, stop), context, judge) for start, stop in spans if stop - start > 1]


def _is_lag(option: Option) -> bool:
    return type(option) is int and option >= 0
