"""Finds and reads the files that a file imports."""

import os
from collections.abc import Mapping
from pathlib import Path

from dslc.check.library import Library
from dslc.check.mistakes import Mistake, given_twice
from dslc.syntax import tree
from dslc.syntax.source import read_file


def path_of(node: tree.Import) -> str:
    """As messages show it. Text that is no file imports from the current folder."""
    return os.path.normpath(Path(node.span.file).parent / node.path)


def content_of(node: tree.Import, known: Mapping[str, str]) -> str | bytes:
    """`known` has texts that were read before, as a pickled kernel carries them."""
    path = path_of(node)
    try:
        return known[path] if path in known else read_file(path)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error)
        raise Mistake(f"cannot read {path}: {cause}", "the path is relative to this file", node.span) from None


def bring_in(library: Library, other: Library, node: tree.Import) -> None:
    """A file that comes in by two ways is no clash."""
    for (kind, name), place in other.places.items():
        if library.places.setdefault((kind, name), place) is not place:
            raise given_twice(name, node.span, library.places[kind, name], f"{place.file} defines it too; rename one")
    library.functions |= other.functions
    library.constants |= other.constants
    library.kernels |= other.kernels
    library.homes |= {name: other.homes.get(name, other) for name in other.functions}
