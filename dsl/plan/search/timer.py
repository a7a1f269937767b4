"""Times launches for grouping, and remembers them from one attempt to the next."""

from dslc.plan.analysis.accesses import arithmetic, least_bytes, most_points
from dslc.plan.analysis.demand import shares
from dslc.plan.context import Context
from dslc.plan.ir import Group
from dslc.plan.launch.shared import small_parts
from dslc.plan.schedule import LaunchSchedule
from dslc.plan.search.judge import Judge
from dslc.plan.search.launch import LaunchSearch

_MOST_SHARED = 4  # the factor by which tiles and copies may cut a launch's arithmetic


class OutOfEffort(Exception):
    """Grouping has taken more effort than one more attempt is worth."""


class LaunchTimer:
    def __init__(self, context: Context, judge: Judge, searches: dict[Group, LaunchSearch], limit: float) -> None:
        self._context, self._judge, self._searches, self._limit = context, judge, searches, limit

    def search(self, group: Group) -> LaunchSearch:
        if group not in self._searches:
            self._searches[group] = LaunchSearch(group, LaunchSchedule(), self._context, self._judge)
        return self._searches[group]

    def spend(self, nodes: int) -> None:
        self._judge.effort += nodes
        if self._judge.effort > self._limit:
            raise OutOfEffort

    def time(self, group: Group, *, rough: bool) -> float:
        self.spend(0)
        search = self.search(group)
        return search.best.score if rough else search.plain_score

    def least(self, group: Group) -> float:
        context, card, statements = self._context, self._context.target.card, group.statements
        work = max(most_points(store, context) * max(arithmetic(store.value), 1) for store in statements)
        busy = min(context.points(group.grid), card.multiprocessors) / card.multiprocessors
        computing = work / _MOST_SHARED / (busy * card.instructions_per_byte * card.bandwidth)
        share = min(shares(statements, context).values(), default=1)
        read, written = least_bytes(statements, context.estimate, temporaries=True, without=small_parts(group, context))
        return max(self._judge.least(read * share, written * share), computing)
