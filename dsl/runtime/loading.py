"""Makes a Kernel from a file or from text."""

import os
import warnings

from dslc.check import read
from dslc.runtime.kernel import Kernel
from dslc.runtime.pinning import ScheduleSource, schedules_for
from dslc.runtime.variants import pick_kernel
from dslc.syntax.source import read_file


def load(
    path: str | os.PathLike[str],
    *,
    name: str | None = None,
    backend: str = "auto",
    fast_math: bool = False,
    reproducible: bool = False,
    tune: bool = False,
    schedule: ScheduleSource | None = None,
) -> Kernel:
    """The kernel in a `.k` file. `name` picks one of several.

    `backend` is "auto", "triton", "tilelang" or "reference". `fast_math` allows contraction and approximate functions.
    With `reproducible`, the bits depend on no backend, plan or batch size.
    With `tune`, the first GPU call with each class of arguments times several plans, and the winner is kept on disk.
    `schedule` pins the plan, whole or in part. It is the path of a TOML file, or its text if it has a line break.
    """
    return _kernel(read_file(path), os.fspath(path), name, backend, fast_math, reproducible, tune, schedule)


def compile(
    text: str,
    *,
    name: str | None = None,
    backend: str = "auto",
    fast_math: bool = False,
    reproducible: bool = False,
    tune: bool = False,
    schedule: ScheduleSource | None = None,
) -> Kernel:
    """As `load`, from the text of a `.k` file."""
    return _kernel(text, "<string>", name, backend, fast_math, reproducible, tune, schedule)


def _kernel(
    source: str | bytes,
    file: str,
    name: str | None,
    backend: str,
    fast_math: bool,
    reproducible: bool,
    tune: bool,
    schedule: ScheduleSource | None,
) -> Kernel:
    module = read(source, file)
    for warning in module.warnings:
        warnings.warn(str(warning), SyntaxWarning, stacklevel=3)
    definition = pick_kernel(module, name, file)
    pinned = None if schedule is None else schedules_for(schedule, [definition.signature.name], list(module.kernels))[0]
    return Kernel(
        definition, backend=backend, fast_math=fast_math, reproducible=reproducible, tune=tune, schedule=pinned
    )
