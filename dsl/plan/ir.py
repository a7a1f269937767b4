"""A Plan: which statements share a launch, and how each launch divides its points."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

from dslc.plan.context import Context
from dslc.plan.schedule import LaunchSchedule, Schedule
from dslc.program.expr import Expr, Index, Reduce, Tensor
from dslc.program.ir import Statement

if TYPE_CHECKING:
    from dslc.plan.cost.forecast import Forecast


Part = tuple[Index | int, ...]  # for each dimension, the index whose tile a block has of it, or else its whole length


def name_of(statement: Statement) -> str:
    """As schedules have it."""
    return statement.tensor.name + f".{statement.version}" * (statement.version != 1)


@dataclass(frozen=True)
class Phase:
    """Statements that all read before any of them writes. Each runs over the grid alone, or over `inner` too."""

    inner: tuple[Index, ...]
    statements: tuple[Statement, ...]


@dataclass(frozen=True)
class Link:
    """A launch's place in a chain. The links of a chain share one kernel, in which blocks wait for each other.

    All links divide their blocks into the same rows. A block starts once the earlier links have finished its row.
    """

    number: int  # from 0
    rows: tuple[tuple[Index, Expr], ...]  # indices of the grid, each with how many of its values one row has
    streams: bool  # it goes through the data, rather than through partial results
    looks_back: bool = False  # a block also needs what the earlier links make of all rows before its own
    backward: bool = False  # the last row comes first

    @property
    def indices(self) -> list[Index]:
        return [index for index, _ in self.rows]


@dataclass(frozen=True)
class Group:
    """The statements of one launch. Blocks divide `grid`, and each runs the phases in order.

    No block touches an element that another one writes, except by atomics or colliding stores.
    """

    grid: tuple[Index, ...]
    phases: tuple[Phase, ...] = ()
    members: tuple[str, ...] = ()  # the names of its statements, those that it only forwards too
    reason: str = field(default="", compare=False)  # why it is no part of an earlier launch
    link: Link | None = None
    held: frozenset[Tensor] = frozenset()  # a block stores to these without a loop, and so after all of its reads
    inner_temporaries: frozenset[Tensor] = frozenset()  # no other launch gives or takes a value of these

    @property
    def statements(self) -> list[Statement]:
        return [statement for phase in self.phases for statement in phase.statements]

    def map(self, change: Callable[[Expr], Expr]) -> Group:
        phases = (
            Phase(
                tuple(cast(Index, change(axis)) for axis in phase.inner), tuple(s.map(change) for s in phase.statements)
            )
            for phase in self.phases
        )
        return replace(self, phases=tuple(phases))


@dataclass(frozen=True)
class Tile:
    """How many values of an index a block takes at once, factored as the tile IR's Axis is."""

    registers: int = 1
    threads: int = 1
    vector: int = 1
    stride: int = 1
    resident: bool = False  # one tile holds the whole range, so there is no loop
    full: bool = False  # no tile reaches past the range
    peeled: bool = False  # the one tile that may has code of its own

    @property
    def size(self) -> int:
        return self.registers * self.threads * self.vector

    def can_trade(self, width: int) -> bool:
        """Whether so many threads of a warp have neighbouring values, and can thus trade runs of that width."""
        return self.vector == self.stride == 1 and self.threads >= width


@dataclass(frozen=True)
class Bins:
    """A block's own table for a histogram."""

    count: int
    cells: Expr  # of the tensor that it stands for
    row: tuple[Expr, ...]  # the tensor's leading subscripts; a block takes one value of each index in them


@dataclass(frozen=True)
class Turn:
    """A tile that passes through shared memory, in rows that run as the tensor's memory does."""

    along: Index
    pitch: int  # elements from one row to the next
    elements: int


@dataclass(frozen=True)
class Sweep:
    """Each block has an equal part of a tensor, and asks the cache for the part that lies so far ahead of it."""

    ahead: int  # elements
    lines: int  # that a thread asks for, at most


@dataclass(frozen=True)
class Prefetches:
    sweeps: Mapping[Tensor, Sweep] = field(default_factory=dict)
    in_loops: bool = False  # each pass asks the cache for the loads of a later one

    def __bool__(self) -> bool:
        return bool(self.sweeps) or self.in_loops


@dataclass(frozen=True)
class Stage:
    """One launch, one link of a chain, or one of several companions that share a kernel."""

    group: Group
    tiles: Mapping[Index, Tile]  # for every index, outermost first
    block_order: Sequence[Index]  # the grid's; neighbouring blocks differ in the last
    threads: int
    schedule: LaunchSchedule
    forecast: Forecast
    riders: Mapping[Phase | Reduce, list[Reduce]]  # the reductions that each loop makes beside its own work
    private: Mapping[Tensor, Bins] = field(default_factory=dict)  # accumulated in a table for each block
    shared: Mapping[Tensor, Part] = field(default_factory=dict)  # temporaries in shared memory
    loads_ahead: bool = False  # its loops start each pass's loads in the pass before
    flat: bool = False  # its tiles have one axis, which runs through the points of all indices
    cluster: int = 1  # blocks of `threads` each, which together take one tile of the grid
    prefetches: Prefetches = field(default_factory=Prefetches)
    turns: Mapping[Tensor, Turn] = field(default_factory=dict)
    lag: int = 0  # blocks by which a link stays behind the one before it, so that it seldom has to wait
    joins: int | None = None  # the place among the plan's stages of an earlier one, whose kernel it shares


@dataclass(frozen=True)
class Plan:
    context: Context
    stages: tuple[Stage, ...]
    schedule: Schedule  # pinning it gives this plan again
    microseconds: float  # predicted, for the largest sizes of the class
    sources: Mapping[str, str] = field(default_factory=dict)  # the text that defines each temporary

    @property
    def launches(self) -> list[list[Stage]]:
        """The stages of each kernel, all with the threads of the widest."""
        launches: dict[int, list[Stage]] = {}
        for place, stage in enumerate(self.stages):
            first = place - stage.group.link.number if stage.group.link else place
            launches.setdefault(first if stage.joins is None else stage.joins, []).append(stage)
        widest = [max(stage.threads for stage in stages) for stages in launches.values()]
        return [
            [replace(stage, threads=n) for stage in stages] for stages, n in zip(launches.values(), widest, strict=True)
        ]
