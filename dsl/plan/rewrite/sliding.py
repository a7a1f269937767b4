"""Finds the parts of a sliding window that its neighbours have too, so that an earlier pass can reduce them once."""

import math
from dataclasses import dataclass, replace

from dslc.plan.choices import Work
from dslc.plan.context import Context
from dslc.plan.cost.cards import Card
from dslc.program.bounds import is_rectangular, may_fault
from dslc.program.build import const
from dslc.program.combiners import combiner_of, fixed_points, items, masked
from dslc.program.expr import TRUE, Expr, Index, Reduce, Scan, free_in, walk
from dslc.program.poly import poly

_BLOCK_UNIT = 4  # points, so that blocks start as aligned as the window does
_PINNED_BLOCK = 8  # of pinned launches that name none
_OFFERED = 2  # sizes


@dataclass(frozen=True)
class Parts:
    """A window at `position` combines `inner`, with `row` at `start`, over `offset`; and then the `rest`."""

    inner: Reduce
    row: Index
    position: Index
    offset: Index
    start: Expr
    rest: Reduce | None = None


def slides_with(offset: Index, nodes: list[Expr]) -> list[Index]:
    """The indices that `offset` is added to, as `dx` is to `x`."""
    sums = [dict(poly(node).terms) for node in nodes if node.dtype == offset.dtype and offset in node.free]
    partners = (
        monomial[0]
        for terms in sums
        if (offset,) in terms
        for monomial, step in terms.items()
        if len(monomial) == 1 and monomial[0] != offset and abs(step) < (fixed_points([offset]) or 2)
    )
    return [partner for partner in dict.fromkeys(partners) if isinstance(partner, Index)]


def sliding_rows(node: Reduce, context: Context) -> Parts | None:
    """The rows of a window with several axes, if it sees its first offset and a position only through their sum."""
    offset, *others = node.axes
    for position in _positions(node) if others else ():
        start = context.op("add", position.start, offset.start)
        stop = context.op("add", position.stop, context.op("sub", offset.stop, 1))
        row = Index(position.name, position.serial, start, stop)
        inner = replace(items(node)[0], axes=tuple(others))
        moved = context.substitution({position: context.op("sub", row, offset)})(inner)
        if isinstance(moved, Reduce) and offset not in moved.free and row not in node.free:
            return Parts(moved, row, position, offset, context.op("add", position, offset))
    return None


def block_sizes(node: Reduce, card: Card) -> dict[int, Work]:
    """The best few sizes of blocks for a window on one axis, each with the work that a point then takes."""
    length = (fixed_points(node.axes) or 0) if len(node.axes) == 1 and combiner_of(node).commutative else 0
    works = {}
    for size in range(_BLOCK_UNIT, min(length // 2, 2 * math.isqrt(length) + 8) + 1, _BLOCK_UNIT):
        count, rest = divmod(length, size)
        works[size] = Work(node.dtype.size * (rest > 0), size + count + rest)  # a rest reads the input again
    return {size: works[size] for size in sorted(works, key=lambda size: works[size].in_bytes(card))[:_OFFERED]}


def chosen_block(length: int, sizes: dict[int, Work], context: Context) -> int:
    """A schedule may name any size that fits, since the best few depend on the card."""
    if not context.is_open(site := f"blocks of {length}") and length < 4 * _PINNED_BLOCK:
        return _PINNED_BLOCK
    return context.choose(site, sizes, lambda n: type(n) is int and n % _BLOCK_UNIT == 0 and 0 < n <= length // 2)


def sliding_blocks(node: Reduce, size: int, context: Context) -> Parts | None:
    """Equal blocks of a long window on one axis, if it sees its offset and a position only by sum or difference."""
    offset, length = node.axes[0], fixed_points(node.axes) or 0
    for position in _positions(node):
        for sign, lead in ((1, poly(offset.start)), (-1, poly(const(1)) - poly(offset.stop))):
            ends = poly(position.start) + lead, poly(position.stop) + lead + (length - 1)
            point = Index(position.name, position.serial, ends[0].expr(), ends[1].expr())
            move = context.substitution({position: (poly(point) - poly(offset) * sign).expr()})
            values = tuple(map(move, masked(node.filter, node.values, combiner_of(node))))
            if offset not in free_in(values) and context.length(position) >= length:
                whole = replace(items(node)[0], values=values, filter=TRUE)
                return _in_blocks(whole, point, position, (poly(position) + lead).expr(), size, context)
    return None


def _in_blocks(node: Reduce, point: Index, position: Index, first: Expr, size: int, context: Context) -> Parts:
    """`node` has its values by `point`, which the window takes from `first` on."""
    count, rest = divmod(fixed_points(node.axes) or 0, size)

    def steps(number: int) -> Index:
        return replace(node.axes[0], start=const(0), stop=const(number))

    def stretch(start: Expr, points: int) -> Reduce:
        move = context.substitution({point: context.op("add", start, steps(points))})
        return replace(node, axes=(steps(points),), values=tuple(map(move, node.values)))

    row = replace(point, stop=context.op("sub", point.stop, size + rest - 1))
    start = (poly(first) + poly(steps(count)) * size).expr()
    tail = stretch(context.op("add", first, count * size), rest) if rest else None
    return Parts(stretch(row, size), row, position, steps(count), start, tail)


def _positions(node: Reduce) -> list[Index]:
    """What a window's first offset slides with, if the window's points can be computed in another pass."""
    parts, combiner = list(walk(*node.children)), combiner_of(node)
    if may_fault(node) or combiner.fixes_grouping or any(isinstance(part, Scan) for part in parts):
        return []
    if not all(map(is_rectangular, (*node.free, node.axes[0]))):
        return []
    return [position for position in slides_with(node.axes[0], parts) if position in node.free]
