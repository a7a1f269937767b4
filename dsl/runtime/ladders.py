"""The variants that a printed module has for rows of other widths than the planned one."""

import contextlib
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from dslc.backends.standalone.dimensions import name_alone
from dslc.backends.standalone.exports import Variant
from dslc.errors import ArgumentError
from dslc.plan import Plan
from dslc.plan.classes import ArgumentClass
from dslc.plan.cost.cards import Card
from dslc.plan.schedule import ScheduleError
from dslc.program.ir import Program
from dslc.program.variables import names_in
from dslc.runtime.restating import lowered_plainly
from dslc.runtime.samples import sample_call
from dslc.runtime.variants import Choice, Variants, backend_named

# Rows of any usual width up to the last of these fill at least half of a rung, and the wide ones two thirds.
_WIDTHS = (256, 512, 1024, 2048, 4096, 6144, 8192, 12288, 16384)
_NARROW_WIDTHS = (128, 512, 2048)  # for tiles that are at least four times as long
_WIDE_WIDTHS = (32768, 65536)  # as of vocabularies; these get a rung only where no other serves them
_NEAR_WIDTH = 8192  # a plan that loops over its rows serves those up to this in any case
_LONG_ROWS = 1 << 17  # the rung for these takes all that no other does
_MOST_SLOWDOWN = 1.08  # predicted, of a rung that serves another width than its own


class _Rung(NamedTuple):
    length: int
    program: Program
    arguments: ArgumentClass
    plan: Plan


@dataclass(frozen=True)
class Ladder:
    """For one choice of a kernel's optional tensors."""

    variants: Variants
    defines: Mapping[str, object]
    choice: Choice
    absent: frozenset[str]
    card: Card

    def around(self, arguments: ArgumentClass, plan: Plan, *, is_free: bool) -> list[Variant]:
        """The variant for `plan`, and those for rows of other widths. Unless `is_free`, only long rows get one."""
        if width := _bounded_width(plan):
            is_full = is_free and len(plan.launches) == 1 and width not in self.defines
            own, long = list(self._rungs(width, _WIDTHS * is_full)), list(self._rungs(width, [_LONG_ROWS]))
            wider = self._needed(width, _WIDE_WIDTHS * is_full, long[0]) if long else []
            planned = [] if own else [self._planned(arguments, plan)]
            return [*planned, *self._variants(width, own + wider)]
        planned = [self._planned(arguments, plan)]
        if not is_free or planned[0].pipeline.temporaries:  # a whole pipeline is too long to print again
            return planned
        if width := _looped_width(plan, self.defines):
            planned = self._with_wider(width, planned[0], plan)
        if tiled := _tiled_width(plan, self.defines):
            lengths = [length for length in _NARROW_WIDTHS if 4 * length <= tiled[1]]
            planned[:0] = self._variants(tiled[0], self._rungs(tiled[0], lengths))
        return planned

    def _with_wider(self, width: str, planned: Variant, plan: Plan) -> list[Variant]:
        """A loop is right for any width. But long rows are few, and so need more threads each to fill the card."""
        limit, long = _NEAR_WIDTH, next(self._rungs(width, [_LONG_ROWS]), None)
        if long is None or self._serves(plan, long):
            return [planned]
        lengths = [_WIDTHS[-1], *_WIDE_WIDTHS]
        for rung in itertools.takewhile(partial(self._serves, plan), self._rungs(width, lengths)):
            limit = rung.length
        lengths = [length for length in lengths if length > limit]
        return [replace(planned, limit=(width, limit)), *self._variants(width, self._needed(width, lengths, long))]

    def _needed(self, width: str, lengths: Iterable[int], long: _Rung) -> list[_Rung]:
        """The rungs for those lengths that the next wider rung does not serve, and then `long`."""
        needed = [long]
        for rung in reversed(list(self._rungs(width, lengths))):
            if not self._serves(needed[0].plan, rung):
                needed.insert(0, rung)
        return needed

    def _serves(self, plan: Plan, rung: _Rung) -> bool:
        """Whether a plan for another width is about as fast as the rung's own."""
        microseconds = math.inf
        arguments = replace(rung.arguments, bounded=rung.arguments.bounded and bool(_bounded_width(plan)))
        with contextlib.suppress(ScheduleError):
            pinned = replace(self.choice, schedule=plan.schedule)
            microseconds = self.variants.plan(rung.program, arguments, self.card, pinned).microseconds
        return microseconds <= rung.plan.microseconds * _MOST_SLOWDOWN

    def _rungs(self, width: str, lengths: Iterable[int]) -> Iterator[_Rung]:
        access_bytes = self.variants.target(self.card, self.choice).access_bytes
        for length in lengths:
            try:
                sample = sample_call(self.variants, {**self.defines, width: length}, self.absent)
            except ArgumentError:  # a `require` rules this width out
                continue
            arguments = replace(sample.roomy_class(access_bytes), bounded=length != _LONG_ROWS)
            plan = self.variants.plan(sample.program, arguments, self.card, self.choice)
            yield _Rung(length, sample.program, arguments, plan)

    def _planned(self, arguments: ArgumentClass, plan: Plan, prefix: str = "") -> Variant:
        backend = backend_named(self.choice.backend)
        lower = partial(backend.lower_to_print, prefix=prefix)
        return Variant(arguments, lowered_plainly(plan, arguments, backend, lower))

    def _variants(self, width: str, rungs: Iterable[_Rung]) -> Iterator[Variant]:
        for rung in rungs:
            if rung.arguments.bounded:
                yield replace(self._planned(rung.arguments, rung.plan), limit=(width, rung.length))
            else:
                yield self._planned(rung.arguments, rung.plan, "long")


def _widths(plan: Plan) -> list[str | None]:
    """The size that names the length of each tensor's rows, if one does."""
    return [name_alone(tensor.shape[-1]) for tensor in plan.context.program.interface if len(tensor.shape) > 1]


def _bounded_width(plan: Plan) -> str | None:
    """The length of rows that the plan holds whole, and so takes only up to a limit."""
    bounded = names_in(*plan.context.assumptions)
    held = names_in(*(index.stop for stage in plan.stages for index, tile in stage.tiles.items() if tile.resident))
    held += names_in(*(size for stage in plan.stages for tensor in stage.shared for size in tensor.shape[-1:]))
    return next((width for width in _widths(plan) if width in bounded and width in held), None)


def _looped_width(plan: Plan, given: Collection[str]) -> str | None:
    """The length of rows that one block goes through in a loop."""
    looped = {name_alone(i.stop) for stage in plan.stages for i in stage.tiles if i not in stage.group.grid}
    return next((width for width in _widths(plan) if width and width in looped and width not in given), None)


def _tiled_width(plan: Plan, given: Collection[str]) -> tuple[str, int] | None:
    """The length of rows that the plan cuts into tiles, and a tile's. Shorter rows leave threads idle."""
    widths = _widths(plan)
    tiles = [(name_alone(index.stop), tile.size) for stage in plan.stages for index, tile in stage.tiles.items()]
    cut = [(name, size) for name, size in tiles if name and name in widths and name not in given]
    return max(cut, key=lambda each: each[1], default=None)
