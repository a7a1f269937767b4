"""Divides statements into launches. Each joins the latest launch that it can, if the cost model finds that faster."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Protocol

from dslc.plan.analysis.accesses import accesses
from dslc.plan.context import Context
from dslc.plan.group.drafts import Draft, Join, alone, joins, site_of
from dslc.plan.group.phases import by_tensor, racing_reads, scans_fit, stale
from dslc.plan.group.sink import sink_reductions
from dslc.plan.ir import Group, Phase, name_of
from dslc.plan.launch.private import bins_for, possible_tables
from dslc.plan.rewrite.extract import save_reads
from dslc.plan.rewrite.prefixes import scans_as_reductions
from dslc.plan.schedule import Schedule, ScheduleError
from dslc.program.expr import Read, Tensor
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.recurrences import is_recurrence

_DOUBT = 0.2  # the model errs, and of two ways that seem equal, the one with the lower bound is the safer guess
_HOPELESS = 1.5  # times a rival's time: better tiles than the first few will not make up for that
_LOOK_BACK = 8  # launches, which keeps compile time linear


class Timer(Protocol):
    def time(self, group: Group, *, rough: bool) -> float:
        """A launch's predicted time. A rough one is that of the first few tiles, and so no shorter."""

    def spend(self, nodes: int) -> None:
        """Notes that so many nodes were rewritten."""

    def least(self, group: Group) -> float:
        """A bound below that time, which is much quicker to find."""


def fuse(statements: list[Statement], context: Context, timer: Timer) -> list[Group]:
    statements = [s if scans_fit([s], context) else scans_as_reductions(s, context) for s in statements]
    schedule = context.target.schedule
    while True:
        grouping = _Grouping(statements, context, timer, schedule)
        spoiled = grouping.place_all()
        if not spoiled and {name for launch in schedule.launches for name in launch.statements} - grouping.names:
            # The pinned launches may hold a copy that the search needed only on its way to them.
            spoiled = _Grouping(statements, context, timer, replace(schedule, launches=())).place_all()
        if not spoiled and grouping.refusals:  # until then, saving reads may make a pinned launch legal
            raise ScheduleError(f"schedule: {grouping.refusals[0]}")
        if not spoiled:
            return _without_unread([draft.group for draft in grouping.drafts], (), grouping.first_stores)
        statements = save_reads(statements, spoiled, context)


class _Grouping:
    def __init__(self, statements: list[Statement], context: Context, timer: Timer, schedule: Schedule) -> None:
        self._statements, self._context, self._timer = statements, context, timer
        self._reads = [reads_in(statement) for statement in statements]
        self._last_read = {read.tensor: at for at, reads in enumerate(self._reads) for read in reads}
        self._launch_of = schedule.launch_of
        self._pinned = dict(schedule.choices)
        self.first_stores = {statement.tensor: name_of(statement) for statement in reversed(statements)}
        self.names = set(map(name_of, statements))
        self.drafts: list[Draft] = []
        self.refusals: list[str] = []  # of launches that the schedule asks for

    def place_all(self) -> dict[Read, None]:
        return {read: None for position in range(len(self._statements)) for read in self._place(position)}

    def _place(self, position: int) -> list[Read]:
        """Puts a statement into a launch, and gives those of its reads that have to be saved beforehand."""
        context, statement, reads = self._context, self._statements[position], self._reads[position]
        if site_of(statement) in self._pinned:
            alone(statement, context)  # the search weighed this, which a pinned launch would skip
        reason = self._join_one(position) if context.target.fuse else "fusion is switched off"
        if reason is None:
            return []
        done = by_tensor(store for draft in self.drafts for store in draft.members)
        own = alone(statement, context)
        self.drafts.append(draft := Draft(own.group))
        draft.accept(replace(own, group=replace(own.group, reason=reason)))
        return [
            *stale(reads, done, context),
            *racing_reads(own.group.phases[0], own.group.grid, context, own.group.held),
        ]

    def _join_one(self, position: int) -> str | None:
        """Gives None if the statement has joined a launch, and else why not."""
        statement, drafts = self._statements[position], self.drafts
        name = name_of(statement)
        home = self._launch_of(name)
        wanted = next((d for d in drafts if self._launch_of(d.group.members[0]) is home), None) if home else None
        reason = ""
        for at in reversed(range(0 if home else max(len(drafts) - _LOOK_BACK, 0), len(drafts))):
            draft = drafts[at]
            if home and draft is not wanted:
                why = "the schedule has them apart"
            else:
                before = by_tensor(store for earlier in drafts[:at] for store in earlier.members)
                options = joins(draft, statement, before, self._context)
                values = [value for option in options for value in option.values.values()]
                self._timer.spend(len(nodes_in(*values)) * len(self._reads[position]))
                forced = bool(home) or _unpacks_loop(statement, self._reads[position], draft, self._context)
                if best := self._best(draft, options, position, forced=forced):
                    draft.accept(best)
                    return None
                why = _why_not(draft, statement, legal=bool(options))
            if draft is wanted or _must_follow(statement, self._reads[position], draft):
                if wanted:
                    why = why if draft is wanted else f"it must come after {draft.group.members[0]}"
                    self.refusals.append(f"{name} cannot share a launch with {wanted.group.members[0]}: {why}")
                return why
            reason = reason or why
        return reason

    def _best(self, draft: Draft, options: list[Join], position: int, *, forced: bool) -> Join | None:
        if not options:
            return None
        if (options[0].plain and not self._loses_table(draft, options[0])) or (forced and len(options) == 1):
            return options[0]
        timer, after = self._timer, takewhile(lambda other: other is not draft, reversed(self.drafts))
        later = {read.tensor for other in after for read in reads_in(*other.group.statements)}
        time: dict[int | None, float] = {}
        launches: dict[int | None, list[Group]] = {
            number: self._kept(option.group, position + 1, later) for number, option in enumerate(options)
        }
        if not forced:
            own = alone(self._statements[position], self._context).group
            launches[None] = [*self._kept(draft.group, position, later), *self._kept(own, position + 1, ())]
        least = {number: sum(map(timer.least, groups)) for number, groups in launches.items()}

        def timed(number: int | None, *, rough: bool) -> float:
            return sum(timer.time(group, rough=rough) for group in launches[number]) + _DOUBT * least[number]

        for number in sorted(launches, key=least.__getitem__):
            if least[number] < min(time.values(), default=math.inf):
                time[number] = timed(number, rough=True)
        close = [number for number in time if time[number] <= _HOPELESS * min(time.values())]
        best = close[0] if len(close) == 1 else min(close, key=partial(timed, rough=False))
        return None if best is None else options[best]

    def _loses_table(self, draft: Draft, join: Join) -> bool:
        """Whether a histogram that could have a table, on its own or so far, would have none in this launch."""
        member, context = join.member, self._context
        had_one = bool(member.accumulate) and member.tensor in possible_tables(draft.group, context)
        could_have = had_one or bool(bins_for([member], context))
        return could_have and member.tensor not in possible_tables(join.group, context)

    def _kept(self, group: Group, position: int, later: Collection[Tensor]) -> list[Group]:
        """The launch, if any, that stores only what `later` launches and the statements from `position` on read."""
        needed = {*later, *(each for each, last in self._last_read.items() if last >= position)}
        return _without_unread([group], needed, self.first_stores)


def _unpacks_loop(statement: Statement, reads: list[Read], draft: Draft, context: Context) -> bool:
    """Whether a statement only puts a `for` loop's last state in place. That state is promised to stay in registers."""
    state = {store.tensor for store in draft.members if is_recurrence(store.value)} & {read.tensor for read in reads}
    return 0 < context.points(statement.axes) <= sum(map(context.elements, state))


def _why_not(draft: Draft, statement: Statement, *, legal: bool) -> str:
    shared = {tensor for tensor, _ in accesses([statement]) if tensor in draft.stores}
    shared |= {statement.tensor} if statement.tensor in draft.touched else set()
    cause = ", ".join(sorted(f"`{tensor.name}`" for tensor in shared))
    if not legal:
        return f"{cause or 'what it reads'} has to pass through memory first"
    return f"it would need all of {cause} in too few blocks" if cause else "it is faster on a grid of its own"


def _must_follow(statement: Statement, reads: list[Read], draft: Draft) -> bool:
    needs = any(
        store.tensor == read.tensor and store.version <= read.version for store in draft.members for read in reads
    )
    return needs or statement.tensor in draft.touched


def _without_unread(groups: list[Group], needed: Collection[Tensor], first_stores: Mapping[Tensor, str]) -> list[Group]:
    """Drops the stores to temporaries whose every read was forwarded, unless they are `needed` later."""
    read = set(needed)
    kept_groups = []
    for group in reversed(groups):
        phases, later = [], {tensor.name for tensor in read}
        for phase in reversed(group.phases):
            kept = tuple(s for s in phase.statements if s.tensor.role != "temporary" or s.tensor in read or s.checked)
            read.update(node.tensor for node in reads_in(*kept))
            if kept:
                phases.append(Phase(phase.inner if any(set(s.axes) - set(group.grid) for s in kept) else (), kept))
        if phases:
            stored = {s.tensor for phase in phases for s in phase.statements if s.tensor.role == "temporary"}
            inner = frozenset(t for t in stored if t.name not in later and first_stores.get(t) in group.members)
            kept_groups.append(sink_reductions(replace(group, phases=tuple(reversed(phases)), inner_temporaries=inner)))
    return kept_groups[::-1]
