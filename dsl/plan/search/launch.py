"""Finds the best form of one launch: flattened or not, its unrolling, its tables, and then its tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dslc.plan.context import Context
from dslc.plan.cost.forecast import Forecast
from dslc.plan.cost.prefetching import prefetches
from dslc.plan.ir import Group, Prefetches, Stage
from dslc.plan.launch.flatten import flatten_rows
from dslc.plan.launch.private import possible_tables
from dslc.plan.launch.riders import riders_in
from dslc.plan.launch.share import share_indices
from dslc.plan.launch.survey import labels_of
from dslc.plan.launch.unroll import MOST_NODES, nodes_after, unrolled, unrollings, why_not_unrolled
from dslc.plan.rewrite.steps import write_out_replays
from dslc.plan.schedule import LaunchSchedule, ScheduleError
from dslc.plan.search.judge import Judge
from dslc.plan.search.tiles import TileSearch, Tiling
from dslc.program.expr import Index
from dslc.program.ir import nodes_in
from dslc.threads import cached_property

Copies = tuple[tuple[Index, int], ...]
_MOST_COPIES = 64  # that a schedule may ask for along one index
_FIRST_LOSS = 1.1  # if the fewest copies are so much slower than none, more are not tried
_COPIES_COST = 1.003  # they lengthen the printed code, so they lose a tie
_NODE_EFFORT = 25  # of surveying one node


@dataclass(frozen=True)
class Form:
    flatten: bool
    copies: Copies
    tiles: TileSearch

    @property
    def score(self) -> float:
        return self.tiles.best.score * (_COPIES_COST if self.copies else 1)


class LaunchSearch:
    """It starts with the plain forms, which is enough to judge fusion by. `refine` tries the others."""

    def __init__(self, group: Group, pinned: LaunchSchedule, context: Context, judge: Judge) -> None:
        self._group, self._pinned, self._context, self._judge = group, pinned, context, judge
        self._labels = labels_of(list(group.grid))
        if pinned.grid is not None and set(pinned.grid) != set(self._labels.values()):
            raise ScheduleError(f"with these statements its grid is [{', '.join(self._labels.values())}]")
        group = write_out_replays(group, context)
        self._replays = group != self._group  # their steps fill the registers as copies would
        flat = flatten_rows(group, context) if context.target.fuse else group
        if pinned.flatten and flat is group:
            raise ScheduleError("it cannot be flattened, which takes pointwise statements on contiguous tensors")
        flattened = {False: group, True: flat}
        options = [pinned.flatten] if pinned.flatten is not None else [False, True][: 1 + (flat is not group)]
        if pinned.tiles is not None or pinned.copies:
            options = options[:1]  # their names are those of the launch as it is
        self._bases = {flatten: share_indices(flattened[flatten], context) for flatten in options}
        self.forms = [form for flatten in options for form in self._forms(flatten, self._pinned_copies(flatten))]
        self._refined = False

    @property
    def best(self) -> Form:
        return min(self.forms, key=lambda form: form.score)

    @cached_property
    def plain_score(self) -> float:
        """With good tiles, but without copies."""
        self.best.tiles.descend(1)
        return self.best.score

    def within(self, context: Context) -> LaunchSearch:
        """The same best launch, for another attempt's context."""
        if context is self._context:
            return self
        return LaunchSearch(self._group, self.schedule(self.best, self.best.tiles.best), context, self._judge)

    def refine(self, slack: float) -> None:
        """It stops once less than `slack` microseconds are left to gain."""
        if self._refined or self.plain_score < slack:
            return
        self._refined = True
        for form in self.forms:
            form.tiles.descend(3)
        if self._pinned.copies is not None or self._pinned.tiles is not None or not self._context.target.fuse:
            return
        base = self._bases[flatten := self.best.flatten]
        if self._replays or self._is_near_best(slack):
            return
        kept: Copies = ()
        for axis, counts in unrollings(base, self._context).items():
            before = self.best.score
            last = before * _FIRST_LOSS
            for copies in ((*kept, (axis, count)) for count in counts):
                if self._is_near_best(slack) or nodes_after(base, copies) > MOST_NODES:
                    break
                for form in (forms := self._forms(flatten, copies)):
                    form.tiles.start_like(self.best.tiles)
                    form.tiles.descend(1)
                self.forms += forms
                score = min(form.score for form in forms)
                if score > last:
                    break
                last = score
            if self.best.score < before:
                kept = self.best.copies
        self.best.tiles.descend(3)

    def _is_near_best(self, slack: float) -> bool:
        return self._judge.is_near(self.best.score - slack, self.best.tiles.least)

    def _indices(self, flatten: bool) -> dict[Index, str]:
        base = self._bases[flatten]
        found = (node for node in nodes_in(*base.statements) if isinstance(node, Index))
        return labels_of(list(dict.fromkeys([*base.grid, *found])))

    def _pinned_copies(self, flatten: bool) -> Copies:
        if not self._pinned.copies:
            return ()
        indices = {label: index for index, label in self._indices(flatten).items()}
        for label, count in self._pinned.copies:
            if label not in indices:
                raise ScheduleError(f"it has no index {label} to copy, only {', '.join(indices) or 'none'}")
            if not 2 <= count <= _MOST_COPIES:
                raise ScheduleError(f"the copies of {label} must be from 2 to {_MOST_COPIES}")
            if reason := why_not_unrolled(self._bases[flatten], indices[label]):
                raise ScheduleError(f"{label} cannot have copies, since {reason}")
        return tuple((indices[label], count) for label, count in self._pinned.copies)

    def _forms(self, flatten: bool, copies: Copies) -> list[Form]:
        group, context, wanted = self._bases[flatten], self._context, self._pinned.tables
        for axis, count in copies:
            group = unrolled(group, axis, count, context)
        self._judge.effort += _NODE_EFFORT * len(nodes_in(*group.statements))
        tables = possible_tables(group, context)
        if wanted and not tables:
            raise ScheduleError("it has no histogram that fits a table on this backend")
        options = [{}, tables][: 1 + bool(tables)] if wanted is None else [tables if wanted else {}]
        return [Form(flatten, copies, TileSearch(group, each, self._pinned, context, self._judge)) for each in options]

    def schedule(self, form: Form, tiling: Tiling) -> LaunchSchedule:
        labels = self._indices(form.flatten) if form.copies else {}
        return LaunchSchedule(
            self._group.members,
            tuple(self._labels.values()),
            form.flatten,
            tuple((labels[axis], count) for axis, count in form.copies),
            bool(form.tiles.tables),
            tiling.layout.loads_ahead,
            form.tiles.layouts.named(tiling.layout),
            tiling.layout.cluster if tiling.layout.cluster > 1 else None,
            self._pinned.prefetch,
        )

    def ranked(self) -> Iterator[tuple[float, LaunchSchedule]]:
        """The predicted time and the schedule of all that was tried, the best first."""
        tried = [(form, tiling) for form in self.forms for tiling in form.tiles.tried.values()]
        for form, tiling in sorted(tried, key=lambda pair: pair[1].score):
            yield tiling.score, self.schedule(form, tiling)

    def stage(self, reason: str) -> Stage:
        """The best launch. Only now does the context learn what it assumes."""
        form, context = self.best, self._context
        search, tiling = form.tiles, form.tiles.best
        for bins in search.tables.values():
            context.assume(bins.cells, bins.count)
        layout, group = tiling.layout, search.layouts.survey.group
        survey = search.layouts.survey
        shared = {tensor: survey.parts[tensor] for tensor in survey.in_shared_memory(layout.tiles, layout.cluster)}
        for tensor, part in shared.items():
            for size, length in zip(tensor.shape, part, strict=True):
                if isinstance(length, int):
                    context.assume(size, length)
        ahead = (
            Prefetches() if group.link or search.tables else prefetches(search.profile, layout, self._pinned.prefetch)
        )
        return Stage(
            replace(group, reason=reason),
            search.layouts.settled(layout),
            survey.block_order,
            layout.threads,
            self.schedule(form, tiling),
            Forecast(survey, layout, search.tables),
            riders_in(group, layout.looped) if context.target.fuse else {},
            search.tables,
            shared,
            layout.loads_ahead,
            search.layouts.is_flat(layout),
            layout.cluster,
            ahead,
            search.profile.turns(layout.tiles),
        )
