"""Finds the accesses that may meet a given one, without comparing it with all the others."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from dslc.plan.analysis.accesses import accesses
from dslc.program.expr import Const, Expr, Tensor
from dslc.program.ir import Statement, reads_in

Item = TypeVar("Item")
_Dims = tuple[int, ...]
_Slot = tuple[int, Tensor, tuple[Expr, ...], int]  # in a phase, a plain store replaces the one that it overwrites


class Places(Generic[Item]):
    """Items by tensor and by constant subscripts. Two accesses with different constants in one dimension never meet."""

    def __init__(self) -> None:
        self._items: dict[Tensor, dict[_Dims, dict[tuple[Expr, ...], dict[Item, None]]]] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._items

    def add(self, tensor: Tensor, subscripts: tuple[Expr, ...], item: Item) -> None:
        dims = tuple(dim for dim, at in enumerate(subscripts) if isinstance(at, Const))
        by_constants = self._items.setdefault(tensor, {}).setdefault(dims, {})
        by_constants.setdefault(tuple(subscripts[dim] for dim in dims), {})[item] = None

    def near(self, tensor: Tensor, subscripts: tuple[Expr, ...]) -> Iterator[Item]:
        for dims, by_constants in self._items.get(tensor, {}).items():
            if all(isinstance(subscripts[dim], Const) for dim in dims):
                yield from by_constants.get(tuple(subscripts[dim] for dim in dims), ())
            else:
                yield from (item for items in by_constants.values() for item in items)


class Roster:
    """The statements of a launch, by what they touch."""

    def __init__(self) -> None:
        self._statements: dict[_Slot, Statement] = {}
        self._stores: Places[_Slot] = Places()
        self._reads: Places[_Slot] = Places()

    def add(self, statement: Statement, phase: int) -> None:
        slot = phase, statement.tensor, statement.subscripts, statement.version if statement.accumulate else 0
        self._statements[slot] = statement
        self._stores.add(statement.tensor, statement.subscripts, slot)
        for read in reads_in(statement):
            self._reads.add(read.tensor, read.subscripts, slot)

    def near(self, statement: Statement) -> list[tuple[int, Statement]]:
        """Those that may write what a statement touches or read what it writes, each with the number of its phase."""
        slots = [slot for access in dict.fromkeys(accesses([statement])) for slot in self._stores.near(*access)]
        slots += self._reads.near(statement.tensor, statement.subscripts)
        return [(slot[0], self._statements[slot]) for slot in dict.fromkeys(slots)]
