"""The shapes of grids, which have a dimension for each index."""

from collections.abc import Sequence
from itertools import zip_longest

from dslc.errors import Error

_MOST_DIMENSIONS = 64  # torch's


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """NumPy's stops at 32 dimensions, and torch's imports SymPy."""
    columns = list(zip_longest(*map(reversed, shapes), fillvalue=1))
    if len(columns) > _MOST_DIMENSIONS:
        raise Error(
            f"the reference has a limit of {_MOST_DIMENSIONS} dimensions in a tensor, and as many indices around a "
            "value; the triton and tilelang backends have none"
        )
    return tuple(0 if 0 in sizes else max(sizes) for sizes in reversed(columns))
