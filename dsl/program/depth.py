"""Room for passes that recurse over deep expressions, and make many objects."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from dslc.threads import new_lock

_FRAMES = 50_000
_lock = new_lock()
_earlier_limits: list[int] = []
_collected_earlier: list[bool] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Raises Python's recursion limit until the last thread that needs it is done."""
    with _lock:
        _earlier_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_FRAMES, _earlier_limits[-1]))
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_earlier_limits.pop())


@contextmanager
def without_collections() -> Iterator[None]:
    """For work that makes objects enough to set off full collections, each of which walks all that torch has loaded."""
    with _lock:
        _collected_earlier.append(gc.isenabled())
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            if _collected_earlier.pop():
                gc.enable()
