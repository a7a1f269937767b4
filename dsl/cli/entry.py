"""Finds the subcommand, and turns errors into messages and exit statuses."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from dslc import __version__
from dslc.cli.terminal import UsageError, complain, report
from dslc.errors import ArgumentError, CompileError, Error

# Only the chosen one is imported, since some need torch. Without any, the command is `compile`.
SUBCOMMANDS = {
    "check": "report a program's errors and warnings",
    "run": "run a kernel on arrays or images",
    "conform": "test that the backends agree with the reference",
    "bench": "time a kernel against the card's copy bandwidth",
    "fmt": "lay out .k files in the one standard way",
    "lsp": "serve an editor, as a language server",
    "doctor": "say what is installed and what can run here",
}

_FAILED, _WRONG_USE, _INTERRUPTED, _BROKEN_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # Python and .k files are UTF-8 anywhere
    gc.set_threshold(100_000)  # a compile makes many small objects and little garbage
    atexit.register(_spare_the_last_collection)
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except CompileError as error:
        report(error.diagnostics)
        return _FAILED
    except (ArgumentError, UsageError) as error:
        complain(str(error))
        return _WRONG_USE
    except Error as error:
        complain(str(error))
        return _FAILED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains once more at exit
        return _BROKEN_PIPE
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return _WRONG_USE
    except KeyboardInterrupt:
        return _INTERRUPTED


def _spare_the_last_collection() -> None:
    """Triton's bindings would report as leaks all that was left uncollected."""
    if "triton" not in sys.modules:
        gc.freeze()


def _run(words: list[str]) -> int:
    name = words.pop(0) if words and words[0] in SUBCOMMANDS else ""
    command = importlib.import_module(f"dslc.cli.{name or 'compile'}")
    listed = "".join(f"\n  dslc {other:8} {summary}" for other, summary in SUBCOMMANDS.items())
    parser = argparse.ArgumentParser(
        prog=f"dslc {name}".strip(),
        description=command.__doc__ if name else f"{command.__doc__}\n\nother commands:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dslc {__version__}")
    command.configure(parser)
    try:
        arguments = parser.parse_intermixed_args(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    status: int = command.run(arguments)
    return status
