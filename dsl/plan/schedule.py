"""A schedule: all that the planner decides, as plain data. What is None or missing is left to the cost model."""

from dataclasses import dataclass
from typing import NamedTuple

from dslc.errors import ArgumentError
from dslc.threads import cached_property

Option = bool | int | str


class ScheduleError(ArgumentError):
    """A schedule that cannot be read, or is not legal for this kernel and these arguments."""


class Shape(NamedTuple):
    """How many values of an index a block takes at once, as three powers of two."""

    registers: int = 1
    threads: int = 1
    vector: int = 1  # neighbouring values in one thread

    @property
    def size(self) -> int:
        return self.registers * self.threads * self.vector


@dataclass(frozen=True)
class LaunchSchedule:
    statements: tuple[str, ...] = ()  # each by the tensor that it stores to: `y`, then `y.2`, and `y.0` for a fill
    grid: tuple[str, ...] | None = None  # the indices that blocks divide, which follow from the statements
    flatten: bool | None = None  # rows of contiguous tensors make one axis
    copies: tuple[tuple[str, int], ...] | None = None  # neighbouring values of an index that share loads or arithmetic
    tables: bool | None = None  # each block counts histograms in tables of its own
    loads_ahead: bool | None = None  # loops start each pass's loads in the pass before
    tiles: tuple[tuple[str, Shape], ...] | None = None  # neighbouring threads differ in the first index
    cluster: int | None = None  # blocks, which divide the tiles' threads; 1 if there are tiles and it is not given
    prefetch: bool | None = None  # blocks ask the second-level cache for data that later blocks or passes need


@dataclass(frozen=True)
class Schedule:
    backend: str | None = None
    choices: tuple[tuple[str, Option], ...] = ()  # the option taken at each site of a rewrite
    launches: tuple[LaunchSchedule, ...] = ()

    def launch_of(self, statement: str) -> LaunchSchedule | None:
        """A launch that names no statements takes all that no other one names."""
        return self._homes.get(statement) or self._homes.get("")

    @cached_property
    def _homes(self) -> dict[str, LaunchSchedule]:
        return {name: launch for launch in self.launches for name in launch.statements or [""]}


UNPINNED = Schedule()
