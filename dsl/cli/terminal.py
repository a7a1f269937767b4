"""Writes results and messages, in colour where a terminal wants it."""

import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from dslc.errors import Diagnostic, Error

_COLOURS = {"error": "1;31", "warning": "1;35", "note": "1;36", "hint": "1;32"}
_LABEL = re.compile(rf"\b({'|'.join(_COLOURS)})(?=: )")
_QUOTE = "    "


class UsageError(Error):
    """A wrong command line."""


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_code(text: str, language: str) -> None:
    """Writes to standard output. `language` is "k", or a name that Pygments knows."""
    sys.stdout.write(_highlight(text, language) if wants_colour(sys.stdout) else text)


def report(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        lines = str(diagnostic).split("\n")
        print("\n".join(map(_colour_line, lines) if wants_colour(sys.stderr) else lines), file=sys.stderr)


def complain(message: str) -> None:
    label = _paint("error", _COLOURS["error"]) if wants_colour(sys.stderr) else "error"
    print(f"dslc: {label}: {message}", file=sys.stderr)


def inform(message: str) -> None:
    print(f"dslc: {message}", file=sys.stderr)


def _colour_line(line: str) -> str:
    if not line.startswith(_QUOTE):
        return _LABEL.sub(lambda label: _paint(label[0], _COLOURS[label[0]]), line, count=1)
    return _paint(line, _COLOURS["hint"]) if set(line.strip()) == {"^"} else _highlight(line, "k").rstrip("\n")


def _paint(text: str, colour: str) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m"


def _highlight(text: str, language: str) -> str:
    # Pygments takes as long to import as a file takes to check, so only a terminal pays for it.
    from pygments import formatters, highlight, lexers

    from dslc.syntax.lexer import KLexer

    lexer = KLexer() if language == "k" else lexers.get_lexer_by_name(language)
    return str(highlight(text, lexer, formatters.TerminalFormatter()))
