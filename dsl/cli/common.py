"""The options, and the handling of files, that subcommands share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypedDict

from dslc.cache import write_whole
from dslc.check import Module, read
from dslc.cli.terminal import UsageError, complain, report
from dslc.errors import CompileError
from dslc.syntax.source import read_file, read_stream

STANDARD_STREAM = "-"


class _Define(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, text: Any, option: str | None = None
    ) -> None:
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            parser.error(f"-D takes NAME=VALUE, such as -D N=4096, got {text!r}")
        namespace.defines = {**namespace.defines, name: value}


def add_defines(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-D",
        dest="defines",
        action=_Define,
        default={},
        metavar="NAME=VALUE",
        help="set a compile-time parameter, a size or a scalar",
    )


def add_kernel_options(parser: argparse.ArgumentParser) -> None:
    """A file, and what picks and configures its kernels."""
    parser.add_argument("file", metavar="FILE", help="a .k file, or - for standard input")
    parser.add_argument("--kernel", metavar="NAME", help="pick one of the file's kernels")
    add_defines(parser)
    parser.add_argument("--fast-math", action="store_true", help="allow contraction and approximate functions")
    parser.add_argument("--reproducible", action="store_true", help="the same bits on any backend, plan and batch")
    parser.add_argument("--schedule", type=Path, metavar="FILE", help="pin the plan, as --emit schedule prints it")


def add_gradient_options(parser: argparse.ArgumentParser, effect: str) -> None:
    parser.add_argument("--grad", action="store_true", help=effect)
    parser.add_argument(
        "--wrt",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="X,W",
        help="the inputs that get gradients (default: every float tensor)",
    )


class Numerics(TypedDict):
    fast_math: bool
    reproducible: bool


def numerics(arguments: argparse.Namespace) -> Numerics:
    return Numerics(fast_math=arguments.fast_math, reproducible=arguments.reproducible)


def read_source(path: str) -> tuple[bytes, str]:
    """A file's bytes, and its name for messages."""
    return (read_stream(sys.stdin.buffer), "<stdin>") if path == STANDARD_STREAM else (read_file(path), path)


def read_module(path: str) -> Module:
    """Reads and checks a file, and reports its warnings."""
    module = read(*read_source(path))
    report(module.warnings)
    return module


def for_each_file(paths: Iterable[str], action: Callable[[str], int]) -> int:
    """Goes on past a file that is wrong or missing, and gives the worst exit status."""
    status = 0
    for path in paths:
        try:
            status = max(status, action(path))
        except CompileError as error:
            report(error.diagnostics)
            status = max(status, 1)
        except OSError as error:
            complain(f"{path}: {error.strerror}")
            status = 2
    return status


def check_output(path: str, sources: Iterable[str]) -> None:
    """Refuses, before any work is done, a path that cannot or must not be written."""
    target = Path(path)
    if target.is_dir():
        raise UsageError(f"-o {path}: that is a folder")
    if not target.parent.is_dir():
        raise UsageError(f"-o {path}: there is no folder {target.parent}")
    if target.exists() and any(Path(source).exists() and target.samefile(source) for source in sources):
        raise UsageError(f"-o {path}: that would overwrite the source")


def write_output(path: str, content: bytes) -> None:
    """A file is replaced in one step, behind any link. A device or a pipe is written to."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(content)
        else:
            write_whole(target.resolve(), content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
