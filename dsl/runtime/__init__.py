"""Binds and checks arguments, classes them, caches compiled code and launches it.

`binding`, `samples`, `variants`, `binaries` and `emit` work without torch, so the rest loads on first use.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dslc.runtime.gpu import synchronize
    from dslc.runtime.kernel import Kernel
    from dslc.runtime.loading import compile, load

__all__ = ["Kernel", "compile", "load", "synchronize"]

_HOMES = {"Kernel": "kernel", "compile": "loading", "load": "loading", "synchronize": "gpu"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
