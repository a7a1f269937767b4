"""Runs kernels on every backend, with arguments made from their signatures, and checks each result."""

import argparse
import json
import os
import sys

from dslc.backends import BACKENDS
from dslc.cli.common import add_defines

_MOST_JOBS = 16  # each holds torch, the toolchains and a CUDA context
_EXAMPLES = """examples:
  dslc conform examples
  dslc conform rope.k --backend tilelang -D E=f16 --cases 48 --seed 7
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("paths", nargs="+", metavar="PATH", help=".k files, or folders that hold them")
    parser.add_argument("--kernel", metavar="NAME", help="only the kernels with this name")
    parser.add_argument(
        "--backend", action="append", choices=[*BACKENDS, "reference"], help="only this backend, beside the reference"
    )
    add_defines(parser)
    parser.add_argument("--seed", type=_count, default=0, help="of the sizes and the data (default: 0)")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--cases", type=_count, metavar="COUNT", help="cases a kernel (default: one of each kind)")
    which.add_argument("--case", type=_count, metavar="NUMBER", help="only this case, with no compile for sm_100")
    parser.add_argument(
        "--jobs",
        type=_count,
        default=min(len(os.sched_getaffinity(0)), _MOST_JOBS),
        help="worker processes; 0 runs all in this one (default: one a core)",
    )
    parser.add_argument("--json", action="store_true", help="print every outcome as JSON")


def run(arguments: argparse.Namespace) -> int:
    from dslc.conform import survey

    report = survey(
        *arguments.paths,
        kernel=arguments.kernel,
        backends=arguments.backend,
        defines=arguments.defines,
        seed=arguments.seed,
        cases=arguments.cases if arguments.case is None else [arguments.case],
        compile_for_sm_100=arguments.case is None,
        jobs=arguments.jobs,
        progress=_show_progress,
    )
    print(json.dumps(report.as_json(), indent=2) if arguments.json else report)
    return 0 if report.passed else 1


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done} of {total} cases", end="\n" * (done == total), file=sys.stderr, flush=True)
    elif 10 * done // total > 10 * (done - 1) // total:
        print(f"{done} of {total} cases", file=sys.stderr, flush=True)
