"""Schedules that differ widely but might all be fast, which is what fitting the cost model needs."""

from collections.abc import Iterator
from itertools import zip_longest
from random import Random

from dslc.plan.classes import ArgumentClass
from dslc.plan.context import Context
from dslc.plan.passes import starting_point
from dslc.plan.rewrite.rereads import CHAIN
from dslc.plan.schedule import Schedule
from dslc.plan.search.judge import Judge
from dslc.plan.search.plans import Attempt, Searches, search
from dslc.plan.target import Target
from dslc.program.depth import deep_recursion
from dslc.program.ir import Program
from dslc.program.runaway import without_runaways

_PLAUSIBLE = 2  # times the best predicted time
_VARIATIONS = 400  # of the chosen strategy
_STEPS = 40  # from one strategy to another


def spread(program: Program, arguments: ArgumentClass, target: Target, random: Random) -> Iterator[Schedule]:
    """The chosen schedule, and then in turn another strategy and other tiles. Good ones tend to come first."""
    base, judge = Context(without_runaways(program), arguments, target), Judge(target)
    with deep_recursion():
        best = search(base, judge)[0]
        tiles = [pair for pair in best.variations(_VARIATIONS) if pair[0] < best.score * _PLAUSIBLE]
    tiles.sort(key=lambda pair: pair[0] * random.lognormvariate(0, 0.2))
    yield best.schedule()
    for pair in zip_longest(_strategies(best, base, judge, random), [schedule for _, schedule in tiles]):
        yield from filter(None, pair)


def _strategies(best: Attempt, base: Context, judge: Judge, random: Random) -> Iterator[Schedule]:
    """Each has one pick changed, in a plan that was found before. The first is the chain's, if there is one."""
    found, tried, known = [best], [best.context.choices.taken], Searches()
    for step in range(_STEPS):
        choices = random.choice(found).context.choices
        moves = [{site: option} for site, options in choices.offered.items() for option in options]
        moves = [move for move in moves if choices.taken | move not in tried]
        if not moves:
            continue
        chains = [move for move in moves if CHAIN in move and not step]
        tried.append(picks := choices.taken | random.choice(chains or moves))
        with deep_recursion():
            attempt = Attempt(starting_point(base), base.fork(picks), judge, known)
            if attempt.lacks_chain or attempt.least > best.score * _PLAUSIBLE:
                continue
            attempt.refine()
        if attempt.score < best.score * _PLAUSIBLE and all(attempt.score != other.score for other in found):
            found.append(attempt)
            yield attempt.schedule()
