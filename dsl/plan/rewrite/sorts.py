"""Gives each `PLACE` a temporary with its row's points in order: by a network within a block, or by a radix sort.

Both sort integers that hold a point's key above its number. No two are equal, so ties keep their order.
"""

from dataclasses import replace
from functools import partial

from dslc.dtypes import F64, I32, I64
from dslc.plan.analysis.accesses import power_above
from dslc.plan.analysis.exchanges import MOST_PARTNERS, SORT
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.rewrite.columns import Column, Columns, Selections
from dslc.plan.rewrite.radix import CountingPass, Pass, SortingPass, in_order
from dslc.program.bounds import restrict_faults
from dslc.program.build import cast, op
from dslc.program.expr import TRUE, Expr, Read, Reduce
from dslc.program.ir import Statement, nodes_in
from dslc.program.sorting import is_place

_PASSES: dict[str, type[Pass]] = {"radix": CountingPass, "radix of sorted tiles": SortingPass}
_EXCHANGE_COST = 8  # instructions for each point


def expand_sorts(statements: list[Statement], context: Context) -> list[Statement]:
    if not any(map(is_place, nodes_in(*statements))):
        return statements
    selections = Selections[Read](context)

    def looked_up(node: Expr) -> Expr:
        if not is_place(node):
            return node
        key, rank = node.values
        order, moved = selections.shared(replace(node, values=(key,)), lambda own: _Sort(node, own, context).order())
        return cast(replace(order, subscripts=(*map(moved, order.subscripts), rank)), I64)

    return selections.rewritten(statements, looked_up)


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
        options: dict[str, Work] = {}
        for name, form in _PASSES.items():
            if form is CountingPass or (context.target.fuse and self._longest <= I32.largest):
                passes, padded = -(-self._bits // form.BITS), max(points, context.points(self._rows) * form.TILE)
                options[name] = Work(
                    3 * passes * (I64.size * points + context.launch_bytes), passes * padded * form.COST
                )
        if context.target.fuse and width <= MOST_PARTNERS and self._bits + levels < I64.bits:
            exchanges = context.points(self._rows) * width * levels * (levels + 1) // 2
            options["network"] = Work(instructions=exchanges * _EXCHANGE_COST)
        chosen = context.choose(SORT, options)
        return self._columns.read(self._by_network(width) if chosen == "network" else self._by_digits(_PASSES[chosen]))

    def _packed(self, number_bits: int) -> Expr:
        """The key, made unsigned, above the point's number."""
        key = op("sub", cast(self._key, I64), self._key.dtype.smallest)
        key = op("or", key, op("shl", cast(op("not", self._kept), I64), self._key.dtype.bits))
        return op("or", op("shl", key, number_bits), self._point)

    def _by_network(self, width: int) -> Column:
        context, levels = self._context, width.bit_length() - 1
        context.assume(self._length, width)
        at, dtype = context.index(self._point.name, width), I32 if self._bits + levels < I32.bits else I64
        real = context.op("lt", at, self._length)
        [item] = restrict_faults([context.substitution({self._point: at})(self._packed(levels))], real)
        padded = op("where", real, cast(item, dtype), dtype.largest)
        if dtype == I64 and self._bits + levels < F64.mantissa and context.target.card.f64_cost < _EXCHANGE_COST:
            # Doubles are compared in one instruction, by a unit that has nothing else to do.
            padded = cast(op("where", real, item, 1 << F64.mantissa), F64)
        value = in_order(self._columns.read(self._columns.keep("keys", padded, at), at), at, width)
        return self._columns.keep("order", cast(op("and", cast(value, dtype), width - 1), I32), at)

    def _by_digits(self, form: type[Pass]) -> Column:
        """Lowest digit first. The items move between two sets of temporaries."""
        number_bits, key_bits = I64.bits - 1 - self._bits, self._key.dtype.bits
        if number_bits > 0 and self._longest <= 1 << number_bits:
            self._context.assume(self._length, 1 << number_bits)
            items = [self._packed(number_bits)]
            digits = [(0, number_bits + shift) for shift in range(0, self._bits, form.BITS)]
        else:
            number_bits = I64.bits - form.BITS
            left_out = op("shl", cast(op("not", self._kept), I64), number_bits)
            items = [op("or", left_out, self._point), op("sub", cast(self._key, I64), self._key.dtype.smallest)]
            digits = [(1, shift) for shift in range(0, key_bits, form.BITS)]
            digits += [(0, number_bits)] * (self._kept != TRUE)
        columns = [self._columns.keep("keys", item, self._point) for item in items]
        sets = [[self._columns.new("items", item, self._length) for item in items] for _ in range(2)]
        dtype = I32 if self._longest <= I32.largest else I64
        self._context.assume(self._length, int(dtype.largest))
        tiles = form(self._point, self._columns, self._context)
        for step, (column, shift) in enumerate(digits):
            source, place = tiles.moves(partial(self._digit, columns[column], shift, form.BITS))
            moving = [self._columns.read(each, source) for each in columns]
            if step + 1 < len(digits):
                pairs = zip(sets[step % 2], moving, strict=True)
                columns = [self._columns.store(to, tiles.axes, [place], item, tiles.real) for to, item in pairs]
        number = cast(op("and", moving[0], (1 << number_bits) - 1), dtype)
        order = self._columns.new("order", number, self._length)
        return self._columns.store(order, tiles.axes, [place], number, tiles.real)

    def _digit(self, column: Column, shift: int, bits: int, at: Expr) -> Expr:
        return cast(op("and", op("shr", self._columns.read(column, at), shift), (1 << bits) - 1), I32)
