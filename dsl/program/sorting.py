"""What selections are made of: a network of comparisons for a few points, and for many a `PLACE`."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeGuard, TypeVar

from dslc.program.expr import Expr, Reduce

_Item = TypeVar("_Item")
RANK = " at rank"
# A Reduce over one index from 0, whose values are a signed key and a rank. It gives the point of that rank, by rising
# key and then by number, with those that the filter drops last. Outside the points it may give anything.
PLACE = f"argmin{RANK}"


def is_place(node: Expr) -> TypeGuard[Reduce]:
    return isinstance(node, Reduce) and node.how == PLACE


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
