"""Locks that survive a fork. The child has only the thread that forked, so nothing there would release another's."""

import logging  # noqa: F401  (its fork hook must be older than ours, to take its lock after ours are free)
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

Lock = AbstractContextManager[bool]
_Value = TypeVar("_Value")

_freed_in_child: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> Lock:
    """A reentrant lock that the child finds free. It suits work that can be abandoned at any point."""
    _freed_in_child.add(lock := threading.RLock())
    return lock


def fork_waiting_lock() -> Lock:
    """A reentrant lock for work that must not be left half done, and which a fork therefore waits for.

    Make it at import. A fork takes the newest first, so a thread that holds one may only take older ones.
    """
    lock = threading.RLock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _free_locks() -> None:
    for lock in _freed_in_child:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_free_locks)


class cached_property(Generic[_Value]):
    """As functools', which in Python 3.11 holds a lock that all instances share. The first result is kept."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: _Value = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value
