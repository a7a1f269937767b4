"""Gives each `PLACE` a temporary with its row's points in order: by a network within a block, or by a radix sort.

Both sort integers that hold a point's key above its number. No two are equal, so ties keep their order.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dslc.dtypes import F64, I32, I64, INTEGER_OF_SIZE
from dslc.plan.analysis.accesses import power_above
from dslc.plan.analysis.exchanges import MOST_PARTNERS, SORT
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import LINE
from dslc.plan.rewrite.columns import Column, Columns, Selections
from dslc.plan.rewrite.radix import CountingPass, LongSortingPass, Pass, SortingPass, in_order
from dslc.program.bounds import restrict_faults
from dslc.program.build import bitcast, cast, folded, op
from dslc.program.expr import FALSE, TRUE, Expr, Index, Read, Reduce, Scan, rewriter, walk
from dslc.program.ir import Statement, nodes_in, reads_in
from dslc.program.sorting import is_place

_PASSES: dict[str, type[Pass]] = {
    "radix": CountingPass,
    "radix of sorted tiles": SortingPass,
    "radix of long sorted tiles": LongSortingPass,
}
_EXCHANGE_COST = 8  # instructions for each point
_RESHAPED = 2  # times the cost of a long network, if the backend lays the tile out anew between its levels


class _Sorted(NamedTuple):
    """A read that lacks its last subscript. It gives the points' numbers, below the bits of their keys' source."""

    items: Read
    number_bits: int | None = None  # None if it has only the numbers


def expand_sorts(statements: list[Statement], context: Context) -> list[Statement]:
    if not (places := list(filter(is_place, nodes_in(*statements)))):
        return statements
    selections, normal = Selections[_Sorted](context), context.substitution({})
    reads = {_unchecked(normal(read)) for read in reads_in(*statements)}
    sources = {place: source for place in places if (source := _source_of(place))}
    fetched = {read.tensor for place, read in sources.items() if _at(read, place, normal(place), context) in reads}
    carried: dict[Expr, Expr] = {}  # reads of a source at a place, which the sort has brought along

    def looked_up(node: Expr) -> Expr:
        if not is_place(node):
            is_plain = carried and isinstance(node, Read) and node.guard == FALSE
            return carried.get(_unchecked(normal(node)), node) if is_plain else node
        (key, rank), source = node.values, _source_of(node)
        source = source if source and source.tensor in fetched else None
        (order, number_bits), moved = selections.shared(
            replace(node, values=(key,)), lambda own: _Sort(node, own, context).order(source)
        )
        item = cast(replace(order, subscripts=(*map(moved, order.subscripts), rank)), I64)
        if not (source and number_bits):
            return item
        place = op("and", item, (1 << number_bits) - 1)
        carried[_at(source, node, place, context)] = _value_packed_in(item, number_bits, source)
        return place

    return selections.rewritten(statements, looked_up)


def _source_of(node: Reduce) -> Read | None:
    """The one read from which a point's key follows, if it is as wide as the key."""
    (point,), key = node.axes, node.values[0]
    parts = list(walk(key, stop=lambda part: isinstance(part, Read)))
    reads = [part for part in parts if isinstance(part, Read)]
    if len(reads) != 1 or node.filter != TRUE or any(isinstance(part, Index | Reduce | Scan) for part in parts):
        return None
    return reads[0] if point in reads[0].free and 1 < reads[0].dtype.size == key.dtype.size else None


def _unchecked(node: Expr) -> Expr:
    return replace(node, guard=FALSE, span=None) if isinstance(node, Read) else node


def _at(source: Read, node: Reduce, place: Expr, context: Context) -> Expr:
    return _unchecked(context.substitution({node.axes[0]: context.substitution({})(place)})(source))


def _value_packed_in(item: Expr, number_bits: int, source: Read) -> Expr:
    return bitcast(cast(op("shr", item, number_bits), INTEGER_OF_SIZE[source.dtype.size]), source.dtype)


class _Sort:
    def __init__(self, node: Reduce, columns: Columns, context: Context) -> None:
        (self._point,), self._key, self._kept = node.axes, node.values[0], node.filter
        self._rows, self._columns, self._context = columns.rows, columns, context
        self._length, self._longest = self._point.stop, context.longest(self._point) or int(I64.largest)
        self._bits = self._key.dtype.bits + (self._kept != TRUE)  # the highest puts filtered points last

    def order(self, source: Read | None) -> _Sorted:
        """A radix sort brings the `source` of the keys along, which would otherwise be read in scattered places."""
        context, width = self._context, max(power_above(self._longest), 2)
        levels, rows = width.bit_length() - 1, context.points(self._rows)
        points, features, options = rows * context.length(self._point), context.target.features, {}
        for name, form in _PASSES.items():
            if form is CountingPass or (context.target.fuse and self._longest <= I32.largest):
                passes = -(-self._bits // form.BITS)
                padded = max(points, max(rows, context.target.card.multiprocessors) * form.TILE)
                runs = points * min((1 << form.BITS) / form.TILE, 1)
                size = 3 * (I64.size * points + context.launch_bytes) + LINE * runs
                cost = form.COST * (_RESHAPED if form is LongSortingPass and features.own_layout else 1)
                options[name] = Work(passes * size, passes * padded * cost)
        if context.target.fuse and width <= MOST_PARTNERS and self._bits + levels < I64.bits:
            options["network"] = Work(instructions=rows * width * levels * (levels + 1) // 2 * _EXCHANGE_COST)
        if (chosen := context.choose(SORT, options)) == "network":
            return _Sorted(self._columns.read(self._by_network(width)))
        return self._by_digits(_PASSES[chosen], source)

    def _packed(self, number_bits: int) -> Expr:
        """The key, made unsigned, above the point's number."""
        key = op("or", _unsigned(self._key), op("shl", cast(op("not", self._kept), I64), self._key.dtype.bits))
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

    def _by_digits(self, form: type[Pass], source: Read | None) -> _Sorted:
        """Lowest digit first. The items move between two sets of temporaries."""
        number_bits, key_bits = I64.bits - 1 - self._bits, self._key.dtype.bits
        if number_bits > 0 and self._longest <= 1 << number_bits:
            self._context.assume(self._length, 1 << number_bits)
            bits = source and cast(bitcast(source, self._key.dtype), I64)
            items = [op("or", op("shl", bits, number_bits), self._point) if bits else self._packed(number_bits)]
            digits = [(0, number_bits * (not source) + shift) for shift in range(0, self._bits, form.BITS)]
        else:
            number_bits, source = I64.bits - form.BITS, None
            left_out = op("shl", cast(op("not", self._kept), I64), number_bits)
            items = [op("or", left_out, self._point), _unsigned(self._key)]
            digits = [(1, shift) for shift in range(0, key_bits, form.BITS)]
            digits += [(0, number_bits)] * (self._kept != TRUE)

        def digit(column: Column, shift: int, at: Expr) -> Expr:
            word: Expr = self._columns.read(column, at)
            if source:
                word = _unsigned(rewriter(folded, {source: _value_packed_in(word, number_bits, source)})(self._key))
            return cast(op("and", op("shr", word, shift), (1 << form.BITS) - 1), I32)

        columns = [self._columns.keep("keys", item, self._point) for item in items]
        sets = [[self._columns.new("items", item, self._length) for item in items] for _ in range(2)]
        dtype = I32 if self._longest <= I32.largest else I64
        self._context.assume(self._length, int(dtype.largest))
        tiles = form(self._point, self._columns, self._context)
        for step, (column, shift) in enumerate(digits):
            origin, place = tiles.moves(partial(digit, columns[column], shift))
            moving = [self._columns.read(each, origin) for each in columns]
            if source or step + 1 < len(digits):
                pairs = zip(sets[step % 2], moving, strict=True)
                columns = [self._columns.store(to, tiles.axes, [place], item, tiles.real) for to, item in pairs]
        if source:
            return _Sorted(self._columns.read(columns[0]), number_bits)
        number = cast(op("and", moving[0], (1 << number_bits) - 1), dtype)
        order = self._columns.new("order", number, self._length)
        return _Sorted(self._columns.read(self._columns.store(order, tiles.axes, [place], number, tiles.real)))


def _unsigned(key: Expr) -> Expr:
    return op("sub", cast(key, I64), key.dtype.smallest)
