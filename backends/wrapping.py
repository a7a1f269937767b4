"""Breaks long lines of printed code at commas and at their loosest operators."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from dslc.backends.code import PRECEDENCE

LINE_LENGTH = 120
INDENT = "    "
_SHORT_PART = 40  # characters of an argument or a term that may share its line
_SEPARATORS = ((", ",), *(tuple(f" {symbol} " for symbol in symbols) for symbols in PRECEDENCE if symbols != ("not",)))


def wrap(statement: str, indent: str) -> list[str]:
    """The lines of a statement that holds no comment, and no string with brackets or spaces."""
    if _fits(statement, indent):
        return [indent + statement]
    head, equals, value = statement.partition(" = ")
    if not equals and statement.startswith(("return ", "if ", "while ")):
        head, equals, value = statement.partition(" ")
    body = value.removesuffix(":")
    if len(_split(body)) > 1:
        statement = f"{head}{equals}({body}){value[len(body) :]}"
    lines, targets = _open_brackets(statement, indent), head.split(", ")
    if len(lines[0]) > LINE_LENGTH and len(targets) > 1 and all(map(str.isidentifier, targets)):
        first, *rest = wrap(f"_ = {value}", indent)
        return [f"{indent}(", *filled(targets, indent + INDENT), first.replace("_", ")", 1), *rest]
    return lines


def summary_lines(summary: str, indent: str) -> list[str]:
    """A kernel's summary as its docstring."""
    lines = textwrap.wrap(f'"""{summary}', LINE_LENGTH - 3, initial_indent=indent, subsequent_indent=indent)
    return [*lines[:-1], f'{lines[-1]}"""'] if summary else []


def filled(items: Iterable[str], indent: str) -> list[str]:
    """The items, each with its comma, on as few lines as hold them."""
    lines: list[str] = []
    for item in items:
        if lines and _fits(f"{lines[-1]} {item},", ""):
            lines[-1] += f" {item},"
        else:
            lines.append(f"{indent}{item},")
    return lines


def listing(head: str, items: Sequence[str], tail: str, indent: str) -> list[str]:
    """A statement with a list of items, which fill lines of their own if it is long."""
    line = f"{indent}{head}{', '.join(items)}{tail}"
    return [line] if _fits(line, "") else [indent + head, *filled(items, indent + INDENT), indent + tail]


def _fits(text: str, indent: str) -> bool:
    return len(indent + text) <= LINE_LENGTH


def _inside_brackets(text: str, indent: str) -> list[str]:
    if _fits(text, indent):
        return [indent + text]
    parts = _split(text)
    if len(parts) == 1:
        return _open_brackets(text, indent)
    lines: list[str] = []
    is_open = False  # whether the last line holds only whole, short parts
    for part in parts:
        is_short = len(part) <= _SHORT_PART
        if is_open and is_short and _fits(f"{lines[-1]} {part}", ""):
            lines[-1] += f" {part}"
        else:
            lines += _inside_brackets(part, indent)
            is_open = is_short and lines[-1] == indent + part
    return lines


def _open_brackets(text: str, indent: str) -> list[str]:
    """Moves what the widest pair of parentheses holds to lines of its own, or a subscript if there is none."""
    outside = [place for place, _ in _outside_brackets(text)]
    pairs = [(start, end) for start, end in pairwise(outside) if text[start] == "("]
    pairs = pairs or [(start, end) for start, end in pairwise(outside) if text[start] == "["]
    if not pairs or len(indent) > LINE_LENGTH // 2:
        return [indent + text]
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0])
    inside = _inside_brackets(text[start + 1 : end], indent + INDENT)
    return [indent + text[: start + 1], *inside, indent + text[end:]]


def _split(text: str) -> list[str]:
    """The parts between the loosest separators. A comma ends a part, and an operator starts one."""
    places = [place for place, character in _outside_brackets(text) if character in ", "]
    for separators in _SEPARATORS:
        if cuts := [place + 1 for place in places if text.startswith(separators, place)]:
            return [text[start:end].strip() for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    return [text]


def _outside_brackets(text: str) -> Iterator[tuple[int, str]]:
    """The characters that no brackets enclose, with their places."""
    depth = 0
    for place, character in enumerate(text):
        depth -= character in ")]"
        if depth == 0:
            yield place, character
        depth += character in "(["
