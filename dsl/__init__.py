"""dslc compiles tensor kernels written in index notation to Triton or TileLang."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from dslc.errors import ArgumentError, CompileError, Error, ToolchainError

if TYPE_CHECKING:
    from dslc.runtime import Kernel, compile, load, synchronize

__version__ = "0.1.0"
__all__ = ["ArgumentError", "CompileError", "Error", "Kernel", "ToolchainError", "compile", "load", "synchronize"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # The runtime brings in torch, which takes seconds that `dslc check` does not have.
        if name in __all__:
            return getattr(importlib.import_module("dslc.runtime"), name)
        raise AttributeError(f"module 'dslc' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
