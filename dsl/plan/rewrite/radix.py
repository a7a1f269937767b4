"""One pass of a radix sort: which point moves to which place, so that the digits are in order and ties stay so."""

from collections.abc import Callable, Sequence

from dslc.dtypes import I16, I32, I64
from dslc.plan.context import Context
from dslc.plan.rewrite.columns import Columns
from dslc.program.build import cast, ceil_div, const, op, picked
from dslc.program.expr import Exchange, Expr, Index, Reduce, Scan

Digit = Callable[[Expr], Expr]  # of the point with this number, as an i32


def in_order(value: Expr, along: Index, width: int) -> Expr:
    """Sorts different whole numbers by a bitonic network. Each level merges a rising run with a falling one.

    A run that is to fall holds its numbers mirrored, so that all exchanges of a level go the same way.
    """

    def has(bit: int) -> Expr:
        return op("ne", op("and", along, 1 << bit), 0)

    for level in range(1, width.bit_length()):
        turns = op("xor", has(level - 1), has(level)) if level > 1 else has(level)
        sign = op("where", turns, const(-1, value.dtype), const(int(value.dtype.is_float), value.dtype))
        value = op("mul" if value.dtype.is_float else "xor", value, sign)
        for bit in reversed(range(level)):
            other = Exchange(value.dtype, value, along, 1 << bit)
            if value.dtype == I32:  # for which the card has a minimum and a maximum
                value = op("where", has(bit), op("max", value, other), op("min", value, other))
            else:
                value = op("where", op("xor", op("lt", other, value), has(bit)), other, value)
    return value


class Pass:
    """Each tile of points counts its digits, and sums of those counts say where its points go."""

    BITS: int
    TILE: int
    COST: int  # instructions for each point

    def __init__(self, point: Index, columns: Columns, context: Context) -> None:
        self._columns, self._context = columns, context
        tile = context.index("tile", context.substitution({})(ceil_div(point.stop, self.TILE)))
        self.axes = tile, context.index(point.name, self.TILE)
        self._point = self._numbered(self.axes[1])
        self.real = op("lt", self._point, point.stop)

    def _numbered(self, within: Expr) -> Expr:
        return self._context.op("add", self._context.op("mul", self.axes[0], self.TILE), within)

    def moves(self, digit: Digit) -> tuple[Expr, Expr]:
        """For each `real` point of the axes, the number of a point and its new place."""
        raise NotImplementedError


class CountingPass(Pass):
    """Scans words that hold a counter for each digit. It needs no exchanges, and so suits any launch."""

    BITS, TILE, COST = 4, 256, 80  # a tile's counts then fit a byte

    def moves(self, digit: Digit) -> tuple[Expr, Expr]:
        context, columns, (tile, within), own = self._context, self._columns, self.axes, digit(self._point)
        sums = (Reduce(I64, "sum", (within,), (mark,), self.real) for mark in self._marks(own, 16))
        totals = [columns.keep("counts", each, tile) for each in sums]
        cell = context.index("cell", context.op("mul", tile.stop, 1 << self.BITS))
        of_cell = [columns.read(column, context.op("mod", cell, tile.stop)) for column in totals]
        count = _counter(of_cell, cast(context.op("floordiv", cell, tile.stop), I32), 16)
        starts = columns.keep("starts", Scan(I64, "sum", cell, (count,), exclusive=True), cell)
        earlier = [Scan(I64, "sum", within, (mark,), exclusive=True) for mark in self._marks(own, 8)]
        start = columns.read(starts, op("add", op("mul", cast(own, I64), tile.stop), tile))
        return self._point, op("add", start, _counter(earlier, own, 8))

    def _marks(self, digit: Expr, bits: int) -> list[Expr]:
        """Words with a counter of so many bits for each digit, of which this one's is 1."""
        in_word = I64.bits // bits
        mark = op("shl", const(1), op("mul", op("and", digit, in_word - 1), bits))
        word = op("floordiv", digit, in_word)
        return [op("where", op("eq", word, number), mark, 0) for number in range((1 << self.BITS) // in_word)]


def _counter(words: Sequence[Expr], digit: Expr, bits: int) -> Expr:
    in_word = I64.bits // bits
    word = picked(op("floordiv", digit, in_word), words)
    return op("and", op("shr", word, op("mul", op("and", digit, in_word - 1), bits)), (1 << bits) - 1)


class SortingPass(Pass):
    """Sorts each tile by its digits, so that neighbours go to neighbouring places. Its counts have 32 bits."""

    BITS, TILE, COST = 8, 1024, 130

    def moves(self, digit: Digit) -> tuple[Expr, Expr]:
        columns, (tile, within), own = self._columns, self.axes, digit(self._point)
        cell, one = self._context.index("digit", 1 << self.BITS), const(1, I32)
        table = columns.new("counts", one, tile.stop, cell.stop, zeroed=True)
        count = columns.read(columns.count(table, self.axes, [tile, cast(own, I64)], self.real), tile, cell)
        shift = self.TILE.bit_length() - 1
        keys = op("or", op("shl", op("where", self.real, own, 1 << self.BITS), shift), cast(within, I32))
        unsorted = columns.read(columns.keep("digits", keys, *self.axes), *self.axes)
        order = columns.keep(
            "sorted", cast(op("and", in_order(unsorted, within, self.TILE), self.TILE - 1), I16), *self.axes
        )
        total = columns.read(columns.keep("totals", Reduce(I32, "sum", (tile,), (count,)), cell), cell)
        lower = columns.read(columns.keep("lower", _before(total, cell), cell), cell)
        # A point's place in its sorted tile includes the tile's lower digits, which the start must leave out.
        start = op("sub", op("add", lower, _before(count, tile)), _before(count, cell))
        starts = columns.keep("starts", start, tile, cell)
        # Sorting wants neighbouring points in one thread, and moving wants them in neighbouring threads.
        self._context.partial |= {order[0], starts[0]}
        source = self._numbered(op("and", cast(columns.read(order, *self.axes), I64), self.TILE - 1))
        return source, op("add", cast(columns.read(starts, tile, cast(digit(source), I64)), I64), within)


class LongSortingPass(SortingPass):
    """Moves longer runs, and so writes fewer sectors in part."""

    TILE, COST = 4096, 185


def _before(count: Expr, along: Index) -> Expr:
    return Scan(I32, "sum", along, (count,), exclusive=True)
