"""Rewrites .k files in the one standard layout. Comments stay, and the meaning never changes."""

import argparse

from dslc.cli.common import STANDARD_STREAM, for_each_file, read_source, write_output
from dslc.cli.terminal import inform, show_code
from dslc.syntax.formatter import format_source

_EXAMPLES = """examples:
  dslc fmt rope.k             rewrite a file
  dslc fmt --check *.k        only say which files would change
  dslc fmt - < rope.k         print the result
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .k file, or - for standard input and output")
    parser.add_argument("--check", action="store_true", help="change nothing, and exit with 1 if a file would change")


def run(arguments: argparse.Namespace) -> int:
    return for_each_file(arguments.files, _check if arguments.check else _rewrite)


def _check(path: str) -> int:
    source, name = read_source(path)
    if format_source(source, name).encode() == source:
        return 0
    print(f"would reformat {name}")
    return 1


def _rewrite(path: str) -> int:
    source, name = read_source(path)
    formatted = format_source(source, name)
    if path == STANDARD_STREAM:
        show_code(formatted, "k")
    elif formatted.encode() != source:
        write_output(path, formatted.encode())
        inform(f"reformatted {name}")
    return 0
