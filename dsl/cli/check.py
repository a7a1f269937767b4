"""Reports the errors and warnings of .k files. It prints nothing for a file that has none."""

import argparse

from dslc.cli.common import for_each_file, read_module

_EXAMPLES = """examples:
  dslc check rope.k cast.k
  cat rope.k | dslc check -
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .k file, or - for standard input")


def run(arguments: argparse.Namespace) -> int:
    return for_each_file(arguments.files, _check)


def _check(path: str) -> int:
    read_module(path)
    return 0
