"""Serves an editor over standard input and output, by the Language Server Protocol."""

import argparse

from dslc.editor.server import server

_EXAMPLES = """examples:
  dslc lsp      an editor starts it
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.add_argument("--stdio", action="store_true", help="the only transport, and so the default")


def run(arguments: argparse.Namespace) -> int:
    server.start_io()
    return 0
