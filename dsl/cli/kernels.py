"""The kernels that a command line picks, each with its schedule."""

import argparse

from dslc.check import Definition
from dslc.cli.common import read_module
from dslc.plan.schedule import UNPINNED, Schedule
from dslc.runtime.pinning import schedules_for
from dslc.runtime.variants import pick_kernel, pick_kernels


def picked_kernels(arguments: argparse.Namespace, *, only_one: bool = False) -> dict[Definition, Schedule]:
    module, name, file = read_module(arguments.file), arguments.kernel, arguments.file
    definitions = [pick_kernel(module, name, file)] if only_one else pick_kernels(module, name, file)
    if arguments.schedule is None:
        return dict.fromkeys(definitions, UNPINNED)
    names = [definition.signature.name for definition in definitions]
    return dict(zip(definitions, schedules_for(arguments.schedule, names, list(module.kernels)), strict=True))


def source_paths(arguments: argparse.Namespace) -> list[str]:
    """The files that no output may replace."""
    return [str(path) for path in (arguments.file, arguments.schedule) if path is not None]
