"""Finds the best picks for the rewrites, by changing one at a time and judging the whole plan that results."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from dslc.plan.analysis.accesses import least_bytes
from dslc.plan.analysis.exchanges import WITHOUT_EXCHANGES
from dslc.plan.context import Context
from dslc.plan.group.chains import chained
from dslc.plan.group.fuse import fuse
from dslc.plan.ir import Group, Plan
from dslc.plan.passes import rewritten, starting_point
from dslc.plan.rewrite.rereads import CHAIN
from dslc.plan.schedule import LaunchSchedule, Option, Schedule, ScheduleError
from dslc.plan.search.chains import chains_in
from dslc.plan.search.companions import with_companions
from dslc.plan.search.judge import Judge
from dslc.plan.search.launch import LaunchSearch
from dslc.plan.search.timer import LaunchTimer, OutOfEffort
from dslc.program.expr import PartnersNeeded
from dslc.program.ir import Statement, nodes_in
from dslc.threads import cached_property

Searches = dict[Group, LaunchSearch]
_EFFORT = 60_000  # after which no more picks are tried: about half a second
_MOST_EFFORT = 140_000  # the same, with that of the first attempt
_NEGLIGIBLE = 0.01  # the share of a plan's time that is not worth searching one launch for
_NODE_EFFORT = 30  # of rewriting and grouping one node
_LEAST_GAIN = 0.997
_PROMISING = 1.6  # a plan whose plain launches are this close to the best may win once they are unrolled
_PROMISING_CHAIN = 1.25  # the same, for a chain with other picks


class Attempt:
    """The plan that some picks lead to. Its launches are only searched once they are asked for."""

    def __init__(
        self, statements: list[Statement], context: Context, judge: Judge, known: Searches, limit: float = math.inf
    ) -> None:
        self.context, self._judge, start = context, judge, judge.effort
        self._timer = LaunchTimer(context, judge, known, limit)
        statements = rewritten(statements, context)
        judge.effort += _NODE_EFFORT * len(nodes_in(*statements))
        self._groups = chained(fuse(statements, context, self._timer), context)
        self.effort = judge.effort - start  # about what an attempt with other picks would take
        self._chains = chains_in(self._groups, context, judge)
        self.lacks_chain = bool(context.choices.taken.get(CHAIN)) and not self._chains
        _check_members(context.target.schedule.launches, self._groups)

    @cached_property
    def launches(self) -> list[LaunchSearch]:
        searches, launch_of = [], self.context.target.schedule.launch_of
        judges = {at: own for chain in self._chains for at, own in enumerate(chain.judges, chain.places.start + 1)}
        for number, group in enumerate(self._groups, 1):
            own = launch_of(group.members[0])
            with _about_launch(number):
                searches.append(
                    LaunchSearch(group, own or LaunchSchedule(), self.context, judges.get(number, self._judge))
                    if own or group.link
                    else self._timer.search(group)
                )
        return searches

    @property
    def least(self) -> float:
        return sum(map(self._timer.least, self._groups)) - sum(chain.most_saved for chain in self._chains)

    @property
    def plain_score(self) -> float:
        return sum(launch.plain_score for launch in self.launches) - self._gain

    @property
    def score(self) -> float:
        return sum(launch.best.score for launch in self.launches) - self._gain

    @property
    def _gain(self) -> float:
        return sum(chain.gain(self.launches) for chain in self._chains)

    def refine(self) -> None:
        for launch in self.launches:
            launch.refine(slack=self.score * _NEGLIGIBLE)

    def schedule(self) -> Schedule:
        launches = tuple(launch.schedule(launch.best, launch.best.tiles.best) for launch in self.launches)
        return Schedule(None, tuple(self.context.choices.taken.items()), launches)

    def variations(self, count: int) -> Iterator[tuple[float, Schedule]]:
        """The schedule with the runners-up of its slowest launch, each with its score."""
        schedule, slowest = self.schedule(), max(self.launches, key=lambda launch: launch.best.score, default=None)
        for score, other in islice(slowest.ranked(), 1, count) if slowest else ():
            assert slowest
            pairs = zip(self.launches, schedule.launches, strict=True)
            launches = tuple(other if search is slowest else launch for search, launch in pairs)
            yield self.score - slowest.best.score + score, replace(schedule, launches=launches)

    def plan(self) -> Plan:
        context = self.context
        pairs = zip(self.launches, self._groups, strict=True)
        stages = [launch.within(context).stage(group.reason) for launch, group in pairs]
        for chain in self._chains:
            stages[chain.places] = chain.joined(stages, self.launches)
        stages = with_companions(stages, [launch.best.tiles.best.counts for launch in self.launches], context)
        statements = context.program.statements
        sources = {store.tensor.name: store.text for store in statements if store.tensor.role == "temporary"}
        return Plan(context, tuple(stages), self.schedule(), self.score, sources)


def search(base: Context, judge: Judge, margin: float = _LEAST_GAIN) -> list[Attempt]:
    """The chosen plan, then the others that were tried and might take less than `margin` times as long."""
    state = _Search(base, judge, margin)
    best = state.first()
    # Pinned launches name statements, which other picks would change.
    if base.target.fuse and not base.target.schedule.launches:
        best = state.improved(best, _EFFORT)
        best = state.chained(best) or best
    return sorted(state.attempts, key=lambda attempt: (attempt is not best, attempt.score))


class _Search:
    def __init__(self, base: Context, judge: Judge, margin: float) -> None:
        self._base, self._judge, self._margin = base, judge, margin
        self._statements, self._pinned = starting_point(base), dict(base.target.schedule.choices)
        self._least = judge.least(*least_bytes(base.program.statements, base.estimate, temporaries=False))
        self._known: Searches = {}
        self._seen: list[dict[str, Option]] = []
        self.attempts: list[Attempt] = []

    def first(self) -> Attempt:
        """A chain has other sites and launches, which a schedule that does not ask for one cannot mean."""
        for picks in ({}, WITHOUT_EXCHANGES):
            with suppress(PartnersNeeded):
                context = self._base.fork({CHAIN: False, **picks, **self._pinned})
                attempt = Attempt(self._statements, context, self._judge, self._known)
                break
        else:
            raise ScheduleError("schedule: its choices divide a row within which values are exchanged")
        if attempt.lacks_chain:
            raise ScheduleError("schedule: no chain is legal, since these launches do not depend on each other by rows")
        attempt.context.choices.check(self._pinned)
        attempt.refine()
        self._seen.append(attempt.context.choices.taken)
        self.attempts.append(attempt)
        return attempt

    def improved(self, best: Attempt, effort: int) -> Attempt:
        limit = min(self._judge.effort + effort, _MOST_EFFORT)
        while self._judge.effort < limit and best.effort < _EFFORT and not self._is_good_enough(best):
            untried = (picks for picks in _neighbours(best, {CHAIN, *self._pinned}) if picks not in self._seen)
            if (picks := next(untried, None)) is None:
                break
            attempt = self._tried(picks, best, limit + _EFFORT)
            if attempt and attempt.score < best.score * _LEAST_GAIN:
                best = attempt
        return best

    def chained(self, best: Attempt) -> Attempt | None:
        """A chain that is better, if there is one. It has sites of its own, and so a search of its own."""
        choices = best.context.choices
        if CHAIN in self._pinned or True not in choices.offered.get(CHAIN, ()) or self._is_good_enough(best):
            return None
        if best.effort >= _EFFORT:
            return None
        attempt = self._tried({**choices.taken, CHAIN: True}, best, self._judge.effort + _EFFORT)
        if attempt and attempt.score < best.score * _PROMISING_CHAIN:
            attempt = self.improved(attempt, _EFFORT // 2)
        return attempt if attempt and attempt.score < best.score * _LEAST_GAIN else None

    def _is_good_enough(self, best: Attempt) -> bool:
        return self._margin < 1 and self._judge.is_near(best.score, self._least)

    def _tried(self, picks: dict[str, Option], best: Attempt, limit: float) -> Attempt | None:
        """None if the picks are not legal, cannot be better than `best`, or take too long to judge."""
        self._seen.append(picks)
        try:
            attempt = Attempt(self._statements, self._base.fork(picks), self._judge, self._known, limit)
        except (OutOfEffort, PartnersNeeded):
            return None
        self._seen.append(taken := attempt.context.choices.taken)
        is_legal = all(taken.get(site) == option for site, option in self._pinned.items()) and not attempt.lacks_chain
        if not is_legal or attempt.least > best.score * self._margin:
            return None
        if attempt.plain_score < best.plain_score * _PROMISING * self._margin:
            attempt.refine()
        self.attempts.append(attempt)
        return attempt


def _neighbours(best: Attempt, fixed: Collection[str]) -> Iterator[dict[str, Option]]:
    """The picks with one changed. First come the sites with most at stake, and the options that might be as good."""
    choices, moves = best.context.choices, []
    for site in (site for site in choices.offered if site not in fixed):
        taken = choices.taken[site]
        stake = choices.guesses.get((site, taken), best.score)
        others = [option for option in choices.offered[site] if option != taken]
        for option in others:
            likeness = min(stake / max(choices.guesses[site, option], 1e-9), 1)
            # Another length changes less than another strategy does, and the guesses rank lengths better.
            lengths = [each for each in (taken, *others[: others.index(option)]) if type(each) is int]
            weight = likeness / (1 + 2 * len(lengths)) if type(option) is int else math.sqrt(likeness)
            moves.append((min(stake, best.score) * weight, site, option))
    moves.sort(key=lambda move: -move[0])
    return ({**choices.taken, site: option} for _, site, option in moves)


@contextmanager
def _about_launch(number: int) -> Iterator[None]:
    try:
        yield
    except ScheduleError as error:
        raise ScheduleError(f"schedule: launch {number} is not legal: {error}") from None


def _check_members(pinned: tuple[LaunchSchedule, ...], groups: list[Group]) -> None:
    known = [name for group in groups for name in group.members]
    for name in (name for launch in pinned for name in launch.statements if name not in known):
        raise ScheduleError(f"schedule: this kernel has no statement {name}; it has {', '.join(known) or 'none'}")
