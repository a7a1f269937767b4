"""Whether strided views share memory. Both tests may say yes for views that interleave in unusual ways.

Standalone modules get a copy of these functions, so they use nothing but built-ins. Steps are strides in bytes.
"""


def extent(itemsize: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> int:
    """The bytes from a view's first to just past its last."""
    return 0 if 0 in shape else itemsize + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))


def overlaps_itself(itemsize: int, shape: tuple[int, ...], steps: tuple[int, ...]) -> bool:
    """Whether two elements of a view may have one address."""
    if 0 in shape:
        return False
    reach = itemsize
    for step, size in sorted(zip(steps, shape, strict=True)):
        if size > 1 and step < reach:
            return True
        reach += (size - 1) * step
    return False


def overlap(
    first: tuple[int, tuple[int, ...], tuple[int, ...]], second: tuple[int, tuple[int, ...], tuple[int, ...]], gap: int
) -> bool:
    """Whether two views, each (itemsize, shape, steps), may share a byte if the second starts `gap` bytes later."""
    if 0 in first[1] + second[1] or not -extent(*second) < gap < extent(*first):
        return False
    # Columns of one packed matrix keep to their own stretch of each row.
    for period in {*first[2], *second[2]} - {0}:
        first_width, second_width = (
            extent(itemsize, shape, tuple(step % period for step in steps))
            for itemsize, shape, steps in (first, second)
        )
        if first_width <= gap % period <= period - second_width:
            return False
    return True
