"""Finds the accesses that may meet a given one, without comparing it with all the others."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from dslc.program.expr import Const, Expr, Tensor

Item = TypeVar("Item")
_Dims = tuple[int, ...]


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
