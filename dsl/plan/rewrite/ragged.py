"""Cuts ranges that data decide into parts for blocks of their own. A reduction combines its parts in order.

A *row* is a point of the indices that a range depends on. Either each row gets the same number of parts, or all rows
are cut into parts of one length, so that long rows get more. The host reads no data for either.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from dslc.dtypes import I64
from dslc.plan.analysis.accesses import accesses, fastest_overall, power_above
from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import LINE, PAGE, WARP
from dslc.plan.estimates import data_in
from dslc.plan.ir import name_of
from dslc.plan.rewrite.expand import expand_combiners
from dslc.plan.schedule import Option
from dslc.program.bounds import is_rectangular
from dslc.program.build import ceil_div, const, op
from dslc.program.combiners import combiner_of, first_item, items
from dslc.program.expr import TRUE, Expr, Index, Read, Reduce, Scan, free_in
from dslc.program.intervals import LARGEST_SIZE
from dslc.program.ir import Statement, nodes_in
from dslc.program.poly import count_of, extent
from dslc.program.prove import Facts

_WHOLE = "no"
_BALANCED = "balanced "  # followed by about how many parts all rows have together
_MOST_PARTS = 1 << 16
_OFFERED = 2  # numbers of parts, for each row and for all


@dataclass(frozen=True)
class _Parts:
    """A range, divided."""

    setup: list[Statement]
    part: Index  # of the grid
    within: Index
    rows: dict[Index, Expr]  # the indices that `part` stands in for
    of_row: Index  # the values of `part` that make up one row


def spread_ragged_ranges(statements: list[Statement], context: Context) -> list[Statement]:
    result: list[Statement] = []
    totals: dict[tuple[Expr, tuple[Index, ...]], Sequence[Expr]] = {}  # the items of a tuple share their first pass
    for store in statements:
        node = store.value
        if any(isinstance(part, Scan) for part in nodes_in(store)):
            result.append(store)
        elif axis := _ragged_axis(store.axes, store):
            parts = _chosen_parts(axis, store, context)
            result += [*parts.setup, _store_in_parts(store, axis, parts, context)] if parts else [store]
        elif isinstance(node, Reduce) and (axis := _reduced_axis(node, store)):
            if (key := (first_item(node), store.axes)) not in totals:
                totals[key] = items(node)
                if parts := _chosen_parts(axis, store, context):
                    first_pass, totals[key] = _reduction_in_parts(store, node, axis, parts, context)
                    result += [*parts.setup, *first_pass]
            result.append(replace(store, value=totals[key][node.item]))
        else:
            result.append(store)
    return result


def _rows(axis: Index) -> frozenset[Index]:
    return axis.free - {axis}


def _ragged_axis(axes: Sequence[Index], store: Statement) -> Index | None:
    """The first whose range data decide, if blocks can divide its rows."""
    grid = set(filter(is_rectangular, store.axes))
    return next((axis for axis in axes if data_in(axis.start, axis.stop) and _rows(axis) <= grid), None)


def _reduced_axis(node: Reduce, store: Statement) -> Index | None:
    combiner = combiner_of(node)
    if combiner.fixes_grouping or not all(map(is_rectangular, store.axes)):
        return None
    return _ragged_axis(node.axes if combiner.commutative else node.axes[:1], store)


def _chosen_parts(axis: Index, store: Statement, context: Context) -> _Parts | None:
    def legal(option: Option) -> bool:
        if isinstance(option, str) and option.startswith(_BALANCED) and len(_rows(axis)) == 1:
            return (count := option.removeprefix(_BALANCED)).isdecimal() and legal(int(count))
        return type(option) is int and 1 <= option <= _MOST_PARTS

    choice = context.choose(f"parts of {axis.name} in {name_of(store)}", _options(axis, store, context), legal)
    if isinstance(choice, int):
        return _equally_many(axis, choice, context)
    return None if choice == _WHOLE else _equally_long(axis, int(choice.removeprefix(_BALANCED)), store, context)


def _options(axis: Index, store: Statement, context: Context) -> dict[int | str, Work]:
    card, length, rows = context.target.card, context.length(axis), context.points(_rows(axis))
    size = sum(
        min(context.points(free_in(subscripts)), context.elements(tensor)) * tensor.dtype.size
        for tensor, subscripts in dict.fromkeys(accesses([store]))
    )
    results, reduces = context.points(own for own in store.axes if own != axis), axis not in store.axes
    fastest = fastest_overall([store], context)
    strip = min(context.length(fastest), LINE) if fastest and fastest in store.axes and fastest != axis else 1
    blocks = results / strip
    unevenness = context.estimate.unevenness(extent(axis))

    def work(parts: float, longest: float, launches: int) -> Work:
        idle = 4 * card.multiprocessors * longest / (blocks * parts)
        overhead = 8 * parts * results * (reduces and parts > 1) + blocks * parts * PAGE / 4
        return Work(size * max(idle, 1 + idle / 4) + overhead + launches * context.launch_bytes)

    def best(options: dict[int | str, Work]) -> dict[int | str, Work]:
        return dict(sorted(options.items(), key=lambda option: option[1].bytes)[:_OFFERED])

    counts = [1 << bits for bits in range(1, _MOST_PARTS.bit_length())]
    options = {_WHOLE: work(1, unevenness, 0)} | best({n: work(n, unevenness, reduces) for n in counts if n <= length})
    if len(_rows(axis)) == 1:
        options |= best({f"{_BALANCED}{n}": work(1 + n / rows, 1, 2 + reduces) for n in counts if n <= rows * length})
    return options


def _length(axis: Index) -> Expr:
    length = count_of(axis)
    return length if is_rectangular(axis) and Facts().at_most(0, length) else op("max", length, 0)


def _part_length(total: Expr, count: int, typical: int) -> Expr:
    """Enough for `count` parts to cover `total`, in whole tiles where parts are long enough for that."""
    grain = min(power_above(typical // count // 2), WARP)
    return op("mul", ceil_div(total, count * grain), grain)


def _index(name: str, start: Expr, stop: Expr, context: Context) -> Index:
    normalize = context.substitution({})
    return context.index(name, normalize(stop), normalize(start))


def _within(axis: Index, number: Expr, length: Expr, context: Context) -> Index:
    """The part with this number, which is empty past the end of the range."""
    passed = (op("max", op("mul", op("add", number, side), length), 0) for side in (0, 1))
    start, stop = (op("add", axis.start, op("min", points, _length(axis))) for points in passed)
    return _index(axis.name, start, op("min", stop, axis.stop), context)


def _equally_many(axis: Index, count: int, context: Context) -> _Parts:
    part = context.index(f"{axis.name}_part", count)
    within = _within(axis, part, _part_length(_length(axis), count, context.length(axis)), context)
    return _Parts([], part, within, {}, context.index(part.name, count))


def _equally_long(axis: Index, count: int, origin: Statement, context: Context) -> _Parts:
    """A row's parts start at its number, plus the whole parts that the rows before it would fill if laid end to end."""
    (row,) = _rows(axis)
    rows, setup = _length(row), []

    def stored(name: str, value: Expr, axes: Sequence[Index], typical: Expr) -> Read:
        store, read = context.stored(f"{axis.name}_{name}", value, axes, origin)
        context.estimate.supposed[store.tensor] = typical
        setup.extend(expand_combiners([store], context))
        return read

    ends = stored("ends", Scan(I64, "sum", row, (_length(axis),)), [row], const(0))

    def before(number: Expr) -> Expr:
        return replace(ends, subscripts=(context.op("sub", number, 1),))

    longest = op("max", _part_length(before(rows), count, context.points([row, axis])), 1)
    length = stored("length", longest, [], op("floordiv", op("mul", _length(axis), rows), op("add", rows, count)))
    edge = context.index(row.name, context.op("add", rows, 1))
    firsts = stored("first", op("add", edge, op("floordiv", before(edge), length)), [edge], const(0))

    def first_part(number: Expr) -> Expr:
        return replace(firsts, subscripts=(number,))

    # The last row also gets the parts that are left over, which are empty.
    part = _index(f"{axis.name}_part", const(0), op("add", rows, op("mul", op("min", rows, 1), count)), context)
    found = stored("row", _last_at_most(firsts, rows, part, context), [part], const(0))
    own = context.op("add", row.start, found)
    within = _within(axis, op("sub", part, first_part(found)), length, context)
    number = context.op("sub", row, row.start)
    of_row = _index(part.name, first_part(number), first_part(op("add", number, 1)), context)
    return _Parts(setup, part, cast(Index, context.substitution({row: own})(within)), {row: own}, of_row)


def _last_at_most(rising: Read, count: Expr, limit: Expr, context: Context) -> Expr:
    """A binary search among the first `count` elements, of which the very first is at most `limit`."""
    most = context.bound(count) or LARGEST_SIZE
    context.assume(count, most)
    found: Expr = const(0)
    for bit in reversed(range((most - 1).bit_length())):
        probe = op("or", found, 1 << bit)
        fits = op("and", op("lt", probe, count), op("le", replace(rising, subscripts=(probe,)), limit))
        found = op("or", found, op("where", fits, 1 << bit, 0))
    return found


def _store_in_parts(store: Statement, axis: Index, parts: _Parts, context: Context) -> Statement:
    outer = [own for own in store.axes[: store.axes.index(axis)] if own not in parts.rows]
    inner = store.axes[store.axes.index(axis) :]
    move = context.substitution({**parts.rows, axis: parts.within})
    return replace(store, axes=(parts.part, *outer, *inner) if parts.rows else (*outer, parts.part, *inner)).map(move)


def _reduction_in_parts(
    store: Statement, node: Reduce, axis: Index, parts: _Parts, context: Context
) -> tuple[list[Statement], Sequence[Expr]]:
    """The statements that reduce each part, and the items of the whole."""
    move = context.substitution({**parts.rows, axis: parts.within})
    rows = [own for own in store.axes if own in _rows(axis) and own not in parts.rows]
    axes = [*rows, parts.part, *(own for own in store.axes if own not in _rows(axis))]
    stores, reads = zip(
        *(context.stored(f"{store.tensor.name}_part", move(item), axes, store) for item in items(node)), strict=True
    )
    values = tuple(map(context.substitution({parts.part: parts.of_row}), reads))
    whole = replace(node, how=combiner_of(node).of_totals, axes=(parts.of_row,), values=values, filter=TRUE)
    return list(stores), items(whole)
