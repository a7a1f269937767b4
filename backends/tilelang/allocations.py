"""Arrays and fragments of one shape and type share a line."""

from collections.abc import Callable, Iterator, Sequence

from dslc.backends.wrapping import LINE_LENGTH


def allocation(function: str, names: Sequence[str], shape: str, dtype: str) -> str:
    """In TileLang 0.1.9, a comprehension over a `range` does not work within a kernel."""
    if len(names) == 1:
        return f"{names[0]} = {function}({shape}, {dtype})"
    return f"{', '.join(names)} = map({function}, {len(names)} * [{shape}], {len(names)} * [{dtype}])"


def in_few_lines(names: Sequence[str], line: Callable[[Sequence[str]], str], indent: str) -> Iterator[str]:
    """As many names on a line as fit. The lines come without their `indent`."""
    while names:
        count = max(sum(len(indent + line(names[: at + 1])) <= LINE_LENGTH for at in range(len(names))), 1)
        yield line(names[:count])
        names = names[count:]
