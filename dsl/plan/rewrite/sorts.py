"""Gives each `PLACE` a temporary with its row's points in order: by a network within a block, or by a radix sort.

Both sort integers that hold a point's key above its number. No two are equal, so ties keep their order.
"""

from collections.abc import Sequence
from dataclasses import replace

from dslc.dtypes import I32, I64
from dslc.plan.analysis.accesses import power_above
from dslc.plan.analysis.exchanges import MOST_PARTNERS, SORT
from dslc.plan.analysis.numbering import Numbering
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.columns import Column, Columns
from dslc.program.bounds import restrict_faults
from dslc.program.build import cast, ceil_div, const, op, picked
from dslc.program.expr import TRUE, Exchange, Expr, Index, Read, Reduce, Scan, rewriter
from dslc.program.ir import Statement, nodes_in
from dslc.program.sorting import is_place

_DIGIT_BITS = 4
_TILE = 256  # points whose counts for each digit fit a byte
_EXCHANGE_COST, _PASS_COST = 8, 80  # instructions for each point


def expand_sorts(statements: list[Statement], context: Context) -> list[Statement]:
    if not any(map(is_place, nodes_in(*statements))):
        return statements
    result: list[Statement] = []
    numbering = Numbering()
    known: dict[int, tuple[Read, tuple[Index, ...]]] = {}  # with the indices of its rows

    def looked_up(node: Expr) -> Expr:
        if not is_place(node):
            return node
        key, rank = node.values
        number, indices = numbering(replace(node, values=(key,)))
        if number not in known:
            columns = Columns(indices, origin, context)
            known[number] = _Sort(node, columns, context).order(), indices
            result.extend(columns.statements)
        order, first_indices = known[number]
        row = map(context.substitution(dict(zip(first_indices, indices, strict=True))), order.subscripts)
        return cast(replace(order, subscripts=(*row, rank)), I64)

    rewrite = rewriter(looked_up)
    for origin in statements:
        result.append(origin.map(rewrite))
    return result


class _Sort:
    def __init__(self, node: Reduce, columns: Columns, context: Context) -> None:
        (self._point,), self._key, self._kept = node.axes, node.values[0], node.filter
        self._rows, self._columns, self._context = columns.rows, columns, context
        self._length, self._longest = self._point.stop, context.longest(self._point) or int(I64.largest)
        self._bits = self._key.dtype.bits + (self._kept != TRUE)  # the highest puts filtered points last

    def order(self) -> Read:
        """A read of the sorted points' numbers, which lacks its last subscript."""
        context, width = self._context, max(power_above(self._longest), 2)
        levels, points = width.bit_length() - 1, context.points(self._rows) * context.length(self._point)
        passes = -(-self._bits // _DIGIT_BITS)
        options = {"radix": Work(3 * passes * (I64.size * points + context.launch_bytes), passes * points * _PASS_COST)}
        if context.target.fuse and width <= MOST_PARTNERS and self._bits + levels < I64.bits:
            exchanges = context.points(self._rows) * width * levels * (levels + 1) // 2
            options["network"] = Work(instructions=exchanges * _EXCHANGE_COST)
        numbers = self._by_network(width) if context.choose(SORT, options) == "network" else self._by_digits()
        return self._columns.read(numbers)

    def _packed(self, number_bits: int) -> Expr:
        """The key, made unsigned, above the point's number."""
        key = op("sub", cast(self._key, I64), self._key.dtype.smallest)
        key = op("or", key, op("shl", cast(op("not", self._kept), I64), self._key.dtype.bits))
        return op("or", op("shl", key, number_bits), self._point)

    def _by_network(self, width: int) -> Column:
        """Bitonic: each level merges a rising run with a falling one."""
        context, levels = self._context, width.bit_length() - 1
        context.assume(self._length, width)
        at, dtype = context.index(self._point.name, width), I32 if self._bits + levels < I32.bits else I64
        real = context.op("lt", at, self._length)
        [item] = restrict_faults([context.substitution({self._point: at})(self._packed(levels))], real)
        padded = op("where", real, cast(item, dtype), dtype.largest)
        value: Expr = self._columns.read(self._columns.keep("keys", padded, at), at)
        for level in range(1, levels + 1):
            for bit in reversed(range(level)):
                wants_higher = op("xor", *(op("ne", op("and", at, 1 << each), 0) for each in (bit, level)))
                other = Exchange(dtype, value, at, 1 << bit)
                value = op("where", op("xor", op("lt", other, value), wants_higher), other, value)
        return self._columns.keep("order", cast(op("and", value, width - 1), I32), at)

    def _by_digits(self) -> Column:
        """Lowest digit first. The items move between two sets of temporaries."""
        number_bits, key_bits = I64.bits - 1 - self._bits, self._key.dtype.bits
        if number_bits > 0 and self._longest <= 1 << number_bits:
            self._context.assume(self._length, 1 << number_bits)
            items = [self._packed(number_bits)]
            digits = [(0, number_bits + shift) for shift in range(0, self._bits, _DIGIT_BITS)]
        else:
            number_bits = I64.bits - _DIGIT_BITS
            left_out = op("shl", cast(op("not", self._kept), I64), number_bits)
            items = [op("or", left_out, self._point), op("sub", cast(self._key, I64), self._key.dtype.smallest)]
            digits = [(1, shift) for shift in range(0, key_bits, _DIGIT_BITS)]
            digits += [(0, number_bits)] * (self._kept != TRUE)
        columns = [self._columns.keep("keys", item, self._point) for item in items]
        sets = [[self._columns.new("items", item, self._length) for item in items] for _ in range(2)]
        tile = self._context.index("tile", self._context.substitution({})(ceil_div(self._length, _TILE)))
        within = self._context.index(self._point.name, _TILE)
        point = self._context.op("add", self._context.op("mul", tile, _TILE), within)
        real, axes = op("lt", point, self._length), (tile, within)
        for step, (column, shift) in enumerate(digits):
            moving = [self._columns.read(each, point) for each in columns]
            digit = cast(op("and", op("shr", moving[column], shift), (1 << _DIGIT_BITS) - 1), I32)
            place = self._new_place(digit, real, tile, within)
            if step + 1 < len(digits):
                columns = [
                    self._columns.store(to, axes, [place], item, real)
                    for to, item in zip(sets[step % 2], moving, strict=True)
                ]
        dtype = I32 if self._longest <= I32.largest else I64
        self._context.assume(self._length, int(dtype.largest))
        number = cast(op("and", moving[0], (1 << number_bits) - 1), dtype)
        return self._columns.store(self._columns.new("order", number, self._length), axes, [place], number, real)

    def _new_place(self, digit: Expr, real: Expr, tile: Index, within: Index) -> Expr:
        """After all points with a lower digit, and those with the same one in earlier tiles and earlier in this one."""
        context, tiles = self._context, tile.stop
        totals = [
            self._columns.keep("counts", Reduce(I64, "sum", (within,), (mark,), real), tile)
            for mark in _marks(digit, 16)
        ]
        cell = context.index("cell", context.op("mul", tiles, 1 << _DIGIT_BITS))
        of_cell = [self._columns.read(column, context.op("mod", cell, tiles)) for column in totals]
        count = _counter(of_cell, cast(context.op("floordiv", cell, tiles), I32), 16)
        starts = self._columns.keep("starts", Scan(I64, "sum", cell, (count,), exclusive=True), cell)
        earlier = [Scan(I64, "sum", within, (mark,), exclusive=True) for mark in _marks(digit, 8)]
        start = self._columns.read(starts, op("add", op("mul", cast(digit, I64), tiles), tile))
        return op("add", start, _counter(earlier, digit, 8))


def _marks(digit: Expr, bits: int) -> list[Expr]:
    """Words with a counter of so many bits for each digit, of which this one's is 1."""
    in_word = I64.bits // bits
    mark = op("shl", const(1), op("mul", op("and", digit, in_word - 1), bits))
    word = op("floordiv", digit, in_word)
    return [op("where", op("eq", word, number), mark, 0) for number in range((1 << _DIGIT_BITS) // in_word)]


def _counter(words: Sequence[Expr], digit: Expr, bits: int) -> Expr:
    in_word = I64.bits // bits
    word = picked(op("floordiv", digit, in_word), words)
    return op("and", op("shr", word, op("mul", op("and", digit, in_word - 1), bits)), (1 << bits) - 1)
