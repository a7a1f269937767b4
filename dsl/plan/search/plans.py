"""Finds the best picks for the rewrites, by changing one at a time and judging the whole plan that results."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from dslc.plan.analysis.accesses import arithmetic, least_bytes_by, most_points
from dslc.plan.context import Context
from dslc.plan.group.fuse import fuse
from dslc.plan.ir import Group, Plan
from dslc.plan.passes import rewritten, starting_point
from dslc.plan.schedule import LaunchSchedule, Option, Schedule, ScheduleError
from dslc.plan.search.judge import Judge
from dslc.plan.search.launch import LaunchSearch
from dslc.program.ir import Statement, nodes_in

_EFFORT = 120_000  # after which no more picks are tried: about a second
_NODE_EFFORT = 30  # of rewriting and grouping one node
_LEAST_GAIN = 0.99
_PROMISING = 1.25  # a plan whose plain launches are this close to the best may win once they are unrolled


class Attempt:
    """The plan that some picks lead to."""

    def __init__(self, statements: list[Statement], base: Context, picks: Mapping[str, Option], judge: Judge) -> None:
        self.picks, self._judge = picks, judge
        self.context = context = base.fork(picks)
        self._searches: dict[Group, LaunchSearch] = {}
        statements = rewritten(statements, context)
        judge.effort += _NODE_EFFORT * len(nodes_in(*statements))
        pinned = context.target.schedule.launches
        groups = fuse(statements, context, self._time)
        self._reasons = [group.reason for group in groups]
        self.launches = []
        for number, group in enumerate(groups, 1):
            own = next((launch for launch in pinned if set(launch.statements) & set(group.members)), LaunchSchedule())
            with _about_launch(number):
                self.launches.append(self._search(group, own))
        _check_members(pinned, groups)
        self.plain_score = self.score

    def _time(self, group: Group, limit: float) -> float:
        context, card = self.context, self.context.target.card
        work = max(most_points(store, context) * max(arithmetic(store.value), 1) for store in group.statements)
        busy = min(context.points(group.grid), card.multiprocessors) / card.multiprocessors
        if work / (busy * card.instructions_per_byte * card.bandwidth) > 4 * limit:
            return math.inf
        return self._search(group, LaunchSchedule()).best.score

    def _search(self, group: Group, pinned: LaunchSchedule) -> LaunchSearch:
        if pinned != LaunchSchedule():
            return LaunchSearch(group, pinned, self.context, self._judge)
        if group not in self._searches:
            self._searches[group] = LaunchSearch(group, pinned, self.context, self._judge)
        return self._searches[group]

    @property
    def score(self) -> float:
        return sum(launch.best.score for launch in self.launches)

    def refine(self) -> None:
        for launch in self.launches:
            launch.refine()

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
        program, stages = self.context.program, tuple(map(LaunchSearch.stage, self.launches, self._reasons))
        sources = {store.tensor.name: store.text for store in program.statements if store.tensor.role == "temporary"}
        return Plan(self.context, stages, self.schedule(), self.score, sources)


def search(base: Context, judge: Judge) -> list[Attempt]:
    """Every plan that was tried, with the chosen one first."""
    statements, pinned = starting_point(base), dict(base.target.schedule.choices)
    best = Attempt(statements, base, pinned, judge)
    best.context.choices.check(pinned)
    best.refine()
    attempts, seen = [best], [best.context.choices.taken]
    least, limit = least_bytes_by(base.program, base.estimate), judge.effort + _EFFORT
    # Pinned launches name statements, which other picks would change.
    while base.target.fuse and not base.target.schedule.launches and judge.effort < limit:
        taken, offered = best.context.choices.taken, best.context.choices.offered
        # Every site's second option comes before any site's third.
        moves = [(rank, site, option) for site in offered for rank, option in enumerate(offered[site])]
        moves.sort(key=lambda move: move[0])
        untried = ({**taken, site: option} for _, site, option in moves if site not in pinned)
        picks = next((picks for picks in untried if picks not in seen), None)
        if picks is None or judge.is_near_best(best.score, least):
            break
        attempt = Attempt(statements, base, picks, judge)
        seen += [picks, attempt.context.choices.taken]
        if any(attempt.context.choices.taken.get(site) != option for site, option in pinned.items()):
            continue
        if attempt.score < best.plain_score * _PROMISING:
            attempt.refine()
        attempts.append(attempt)
        if attempt.score < best.score * _LEAST_GAIN:
            best = attempt
    return sorted(attempts, key=lambda attempt: (attempt is not best, attempt.score))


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
