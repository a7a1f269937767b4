"""Runs kernels on every backend, with arguments made from their signatures, and checks each result."""

import argparse
import json
import os
import sys
from functools import partial
from typing import TYPE_CHECKING

from dslc.backends import BACKENDS
from dslc.cli.common import add_defines
from dslc.cli.terminal import UsageError

if TYPE_CHECKING:
    from dslc.conform.report import Report
    from dslc.conform.sweep import SweepReport

_MOST_JOBS = 16  # each holds torch, the toolchains and a CUDA context
_EXAMPLES = """examples:
  dslc conform examples
  dslc conform rope.k --backend tilelang -D E=f16 --cases 48 --seed 7
  dslc conform --sweep
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("paths", nargs="*", metavar="PATH", help=".k files, or folders that hold them")
    parser.add_argument(
        "--sweep", action="store_true", help="instead of files, try every short nest of operations, to vet a toolchain"
    )
    parser.add_argument("--kernel", metavar="NAME", help="only the kernels with this name")
    parser.add_argument(
        "--backend", action="append", choices=[*BACKENDS, "reference"], help="only this backend, beside the reference"
    )
    add_defines(parser)
    parser.add_argument("--seed", type=_count, default=0, help="of the sizes and the data (default: 0)")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--cases", type=_count, metavar="COUNT", help="cases per kernel (default: one of each kind)")
    which.add_argument("--case", type=_count, metavar="NUMBER", help="only this case, with no compile for sm_100")
    parser.add_argument(
        "--jobs",
        type=_count,
        default=min(len(os.sched_getaffinity(0)), _MOST_JOBS),
        help="worker processes; 0 runs all in this one (default: one per core)",
    )
    parser.add_argument("--no-gradients", action="store_true", help="check only the kernels themselves")
    parser.add_argument("--printed", action="store_true", help="run the printed module, through its backend's JIT")
    parser.add_argument("--reproducible", action="store_true", help="run in that mode, and compare all bits")
    parser.add_argument("--json", action="store_true", help="print every outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    report = _sweep(arguments) if arguments.sweep else _survey(arguments)
    print(json.dumps(report.as_json(), indent=2) if arguments.json else report)
    return 0 if report.passed else 1


def _survey(arguments: argparse.Namespace) -> "Report":
    if not arguments.paths:
        raise UsageError("expected a PATH, or --sweep")
    from dslc.conform import survey

    return survey(
        *arguments.paths,
        kernel=arguments.kernel,
        backends=arguments.backend,
        defines=arguments.defines,
        seed=arguments.seed,
        cases=arguments.cases if arguments.case is None else [arguments.case],
        compile_for_sm_100=arguments.case is None,
        gradients=not arguments.no_gradients,
        printed=arguments.printed,
        reproducible=arguments.reproducible,
        jobs=arguments.jobs,
        progress=partial(_show_progress, "trials done, each with a verdict for every backend"),
    )


def _sweep(arguments: argparse.Namespace) -> "SweepReport":
    if arguments.paths or arguments.defines or {arguments.kernel, arguments.cases, arguments.case} != {None}:
        raise UsageError("--sweep writes its own kernels, so it takes no PATH, --kernel, -D, --cases or --case")
    if "reference" in (arguments.backend or ()):
        raise UsageError(f"--sweep compares with the reference, so --backend is one of {', '.join(BACKENDS)}")
    from dslc.conform.nests import probes
    from dslc.conform.sweep import sweep

    progress = partial(_show_progress, "kernels run, each with many nests")
    return sweep(probes(), backends=arguments.backend, seed=arguments.seed, jobs=arguments.jobs, progress=progress)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _show_progress(what: str, done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done} of {total} {what}", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(f"{done} of {total} {what}", file=sys.stderr, flush=True)
