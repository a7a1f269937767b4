"""The loop nest of a kernel while it is being built."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from dslc.program.build import all_of
from dslc.program.expr import Expr, Index
from dslc.tile.ir import Carried, Instruction


@dataclass(frozen=True)
class Coordinate:
    """An index's values in the current tile, and which of them are within its range."""

    value: Expr
    valid: Expr
    first: Expr  # of the values


@dataclass
class Scope:
    """The kernel's body, or a loop's. A loop joins its parent's body only when done, after all that it hoisted."""

    parent: Scope | None = None
    coordinates: dict[Index, Coordinate] = field(default_factory=dict)
    body: list[Instruction] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    backward: set[Index] = field(default_factory=set)  # those of its own indices whose tiles come last first
    known: dict[Hashable, tuple[Expr, ...]] = field(default_factory=dict)  # what has been computed here
    takes_steps: bool = True  # False within a Combiner, whose body would go nowhere

    def owner(self, indices: frozenset[Index]) -> Scope:
        """The outermost scope in which all of `indices` have their present meaning."""
        scope = self
        while scope.parent is not None and indices.isdisjoint(scope.coordinates):
            scope = scope.parent
        return scope

    def binds(self, indices: Iterable[Index]) -> bool:
        return all(index in self.owner(frozenset([index])).coordinates for index in indices)

    def coordinate(self, index: Index) -> Coordinate:
        return self.owner(frozenset([index])).coordinates[index]

    def valid(self, indices: Iterable[Index]) -> Expr:
        return all_of(self.coordinate(index).valid for index in sorted(indices, key=lambda index: index.serial))
