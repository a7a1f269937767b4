"""What selections are made of: a network of comparisons for a few points, for many a `PLACE` or a `KEY`."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard, TypeVar

from dslc.dtypes import DType
from dslc.program.build import const, op
from dslc.program.expr import Expr, Reduce

_Item = TypeVar("_Item")
RANK = " at rank"
# A Reduce over one index from 0, whose values are a signed key and a rank. It gives the point of that rank, by rising
# key and then by number, with those that the filter drops last. Outside the points it may give anything.
PLACE = f"argmin{RANK}"
# As a PLACE, but it gives the key. The rank is one for each row, and a third value says how many bits the keys have.
# Past the last point, it gives no less than the highest key that has so many.
KEY = f"key{RANK}"
STEP_BITS = 2  # of a bisection's pass, which takes a count for each of their values but 0


def is_place(node: Expr) -> TypeGuard[Reduce]:
    return isinstance(node, Reduce) and node.how == PLACE


def is_key(node: Expr) -> TypeGuard[Reduce]:
    return isinstance(node, Reduce) and node.how == KEY


def bisected(weight_below: Callable[[Expr], Expr], rank: Expr, bits: int, dtype: DType) -> Expr:
    """The greatest key before which the points weigh no more than the rank, found a few bits at a time."""
    bound: Expr = (lowest := const(-1 << (bits - 1), dtype))
    for shift in reversed(range(0, bits, STEP_BITS)):
        # The lower bits are zero, so `or` adds, and no later stage tries to prove facts about a deep sum.
        plus = "add" if bound == lowest else "or"
        for trial in [op(plus, bound, const(digit << shift, dtype)) for digit in range(1, 1 << STEP_BITS)]:
            bound = op("where", op("le", weight_below(trial), rank), trial, bound)
    return bound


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
