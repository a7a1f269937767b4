"""What the planner knows of the card, of the backend, and of the user's wishes."""

from dataclasses import dataclass

from dslc.plan.cost.cards import Card, Constants, constants_for
from dslc.plan.schedule import UNPINNED, Schedule


@dataclass(frozen=True)
class Features:
    """What a backend can do."""

    shared_atomics: bool = False  # shared Buffers, with Atomic on them
    clusters: bool = False  # kernels in which several blocks work as one
    saturates: bool = False  # the SATURATING operations
    histogram: bool = False  # the Histogram instruction
    own_layout: bool = False  # it ignores how an Axis is factored
    access_bytes: int = 16  # the widest load or store that it prints
    reserved: frozenset[str] = frozenset()  # names that generated code must not define


@dataclass(frozen=True)
class Tuning:
    """Departures from the planner's choice, as version 1 of the tuning results has them: 1 doubles, -1 halves."""

    threads: int = 0  # of a block
    work: int = 0  # elements of a thread
    vector: int = 0  # consecutive elements of a thread
    swap_loads_ahead: bool = False


@dataclass(frozen=True)
class Target:
    card: Card
    features: Features
    fast_math: bool = False
    fuse: bool = True  # False gives the general path: one launch per statement, serial loops, temporaries in memory
    schedule: Schedule = UNPINNED  # what is pinned; the cost model chooses the rest

    @property
    def access_bytes(self) -> int:
        return min(self.card.access_bytes, self.features.access_bytes)

    @property
    def cluster(self) -> int:
        return self.card.cluster if self.features.clusters and self.fuse else 1

    @property
    def resident_points(self) -> int:
        """The longest row that can stay in registers."""
        return self.card.block_points * self.cluster

    @property
    def constants(self) -> Constants:
        return constants_for(self.card.arch, self.features.own_layout)
