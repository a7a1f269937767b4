"""Schedules that differ widely but might all be fast, which is what fitting the cost model needs."""

from collections.abc import Iterator
from random import Random

from dslc.plan.classes import ArgumentClass
from dslc.plan.context import Context
from dslc.plan.schedule import Schedule
from dslc.plan.search.judge import Judge
from dslc.plan.search.plans import search
from dslc.plan.target import Target
from dslc.program.depth import deep_recursion
from dslc.program.ir import Program
from dslc.program.runaway import without_runaways

_PLAUSIBLE = 1.6  # times the best predicted time
_VARIATIONS = 400  # of each strategy


def spread(program: Program, arguments: ArgumentClass, target: Target, random: Random) -> Iterator[Schedule]:
    """The chosen schedule, and then in turn another strategy and other tiles. Good ones tend to come first."""
    with deep_recursion():
        best, *others = search(Context(without_runaways(program), arguments, target), Judge(target), _PLAUSIBLE)
        limit = best.score * _PLAUSIBLE
        strategies = list({round(other.score, 2): other.schedule() for other in others if other.score < limit}.values())
        tiles = [pair for attempt in (best, *others[:1]) for pair in attempt.variations(_VARIATIONS) if pair[0] < limit]
    tiles.sort(key=lambda pair: pair[0] * random.lognormvariate(0, 0.2))
    yield best.schedule()
    for number, (_, schedule) in enumerate(tiles):
        yield schedule
        if number % 2 == 0 and strategies:
            yield strategies.pop(0)
