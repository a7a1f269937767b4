"""Makes a Kernel from a file or from text."""

import os
import warnings

from dslc.check import read
from dslc.runtime.kernel import Kernel
from dslc.runtime.variants import pick_kernel
from dslc.syntax.source import read_file


def load(
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    backend: str = "auto",
    fast_math: bool = False,
    tune: bool = False,
) -> Kernel:
    """The kernel in a `.k` file. `name` picks one of several.

    `backend` is "auto", "triton", "tilelang" or "reference". `fast_math` allows contraction and approximate functions.
    With `tune`, the first GPU call with each class of arguments times several plans, and the winner is kept on disk.
    """
    return _kernel(read_file(path), os.fspath(path), name, backend, fast_math, tune)


def compile(
    text: str, *, name: str | None = None, backend: str = "auto", fast_math: bool = False, tune: bool = False
) -> Kernel:
    """As `load`, from the text of a `.k` file."""
    return _kernel(text, "<string>", name, backend, fast_math, tune)


def _kernel(source: str | bytes, file: str, name: str | None, backend: str, fast_math: bool, tune: bool) -> Kernel:
    module = read(source, file)
    for warning in module.warnings:
        warnings.warn(str(warning), SyntaxWarning, stacklevel=3)
    return Kernel(pick_kernel(module, name, file), backend=backend, fast_math=fast_math, tune=tune)
