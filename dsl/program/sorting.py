"""Two ways to put keys in order: a network of comparisons, and the statements of a stable radix sort."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from dslc.dtypes import I64, U8, DType
from dslc.program.build import cast, const, op
from dslc.program.expr import TRUE, Expr, Index, Read, Scan, Tensor
from dslc.program.fresh import Fresh
from dslc.program.ir import Statement

_Item = TypeVar("_Item")
Column = Callable[[Expr], Expr]  # from a place in the current row to what is stored there
_DIGIT_BITS = 4


def through_network(items: Sequence[_Item], exchange: Callable[[_Item, _Item], tuple[_Item, _Item]]) -> list[_Item]:
    """`exchange` gives two items in order."""
    ordered = list(items)
    for low, high in _merge_exchanges(len(ordered)):
        ordered[low], ordered[high] = exchange(ordered[low], ordered[high])
    return ordered


def _merge_exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for level in range((count - 1).bit_length()):
        run = 1 << level
        for gap in (run >> step for step in range(level + 1)):
            for start in range(gap % run, count - gap, 2 * gap):
                lows = range(start, min(start + gap, count - gap))
                yield from ((low, low + gap) for low in lows if low // (2 * run) == (low + gap) // (2 * run))


def _unmoved(place: Expr) -> Expr:
    return place


class Rows:
    """Makes temporaries with a row for each point of `rows`, and a place for each value of `point`, from 0."""

    def __init__(self, fresh: Fresh, origin: Statement, rows: Sequence[Index], point: Index) -> None:
        self._fresh, self._origin, self._rows, self.point = fresh, origin, tuple(rows), point
        self.statements: list[Statement] = []

    def stored(self, name: str, value: Expr) -> Column:
        return self._store(name, value.dtype, self.point.stop, self.point, self.point, value)

    def order(self, key: Expr, bits: int, kept: Expr) -> Column:
        """The points by rising `key`, which is signed, and then those that are not `kept`."""
        keys = self.stored("keys", op("xor", key, -1 << (bits - 1)))
        order: Column = _unmoved
        for shift in range(0, bits, _DIGIT_BITS):
            digit = op("and", op("shr", keys(order(self.point)), shift), (1 << _DIGIT_BITS) - 1)
            order = self._by_digit(order, digit, 1 << _DIGIT_BITS)
        if kept != TRUE:
            order = self._by_digit(order, self.stored("left_out", op("not", kept))(order(self.point)), 2)
        return order

    def _by_digit(self, order: Column, digit: Expr, radix: int) -> Column:
        """A point's new place is the number of marks before its own, in a table with a line for each digit."""
        point, length = self.point, self.point.stop
        digits = self.stored("digits", cast(digit, U8))
        cell = self._fresh.index("cell", const(0), op("mul", length, radix))
        marked = op("eq", cast(digits(op("mod", cell, length)), I64), op("floordiv", cell, length))
        before = Scan(I64, "sum", cell, (cast(marked, I64),), exclusive=True)
        places = self._store("places", I64, cell.stop, cell, cell, before)
        place = places(op("add", op("mul", cast(digits(point), I64), length), point))
        return self._store("order", I64, length, point, place, order(point))

    def _store(self, name: str, dtype: DType, length: Expr, axis: Index, place: Expr, value: Expr) -> Column:
        rows = tuple(op("sub", row, row.start) for row in self._rows)
        shape = (*(op("max", op("sub", row.stop, row.start), 0) for row in self._rows), length)
        tensor = Tensor(self._fresh.name(name), dtype, shape, "temporary")
        bare = Statement(tensor, 1, (*self._rows, axis), (*rows, place), value, self._origin.span, self._origin.text)
        self.statements.append(replace(bare, checked=False))
        return lambda at: Read(dtype, tensor, 1, (*rows, at), const(0, dtype))
