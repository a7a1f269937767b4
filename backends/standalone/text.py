"""Pieces of Python text. Whatever a user wrote passes through `string` or `docstring`, and so stays text."""

import ast
import re
from collections.abc import Iterable, Sequence

_WIDTH = 108  # leaves room for three indents


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def string(text: str) -> str:
    return f'"{_escaped(text)}"'


def docstring(lines: Sequence[str]) -> list[str]:
    first, *rest = map(_escaped, lines)
    return [f'"""{first}', *rest, '"""'] if rest else [f'"""{first}"""']


def _escaped(text: str) -> str:
    return "".join(
        f"\\{char}" if char in '"\\' else char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in text
    )


def tuple_text(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def wrapped_call(line: str, spare_name: str, width: int) -> list[str]:
    """A one-line call, with its arguments filling indented lines if it is long. A call of a call takes two steps."""
    call = ast.parse(line, mode="eval").body
    if len(line) <= width or not isinstance(call, ast.Call):
        return [line]
    rows = [""]
    function, *arguments = (
        ast.get_source_segment(line, node) or "" for node in [call.func, *call.args, *call.keywords]
    )
    if isinstance(call.func, ast.Call):
        first, *rest = wrapped_call(function, spare_name, width - len(f"{spare_name} = "))
        return [
            f"{spare_name} = {first}",
            *rest,
            *wrapped_call(spare_name + line.removeprefix(function), spare_name, width),
        ]
    for argument in arguments:
        if len(f"    {rows[-1]}{argument},") > width:
            rows.append("")
        rows[-1] += f"{argument}, "
    return [f"{function}(", *indented(row.rstrip() for row in rows if row), ")"]


def call_lines(head: str, arguments: Sequence[str], tail: str = "") -> list[str]:
    """`head(arguments)`, on several lines if it is long."""
    line = f"{head}({', '.join(arguments)}){tail}"
    return [line] if len(line) <= _WIDTH else [f"{head}(", *indented(f"{item}," for item in arguments), f"){tail}"]


def file_text(parts: Iterable[str]) -> str:
    """Two blank lines stand between top-level parts, but one between constants."""
    text, after_constant = "", False
    for part in (each.strip("\n") for each in parts):
        is_constant = bool(re.match(r"(#.*\n)*_[A-Z0-9_]+ = ", part))
        text += ("\n" * (2 if is_constant and after_constant else 3) if text else "") + part
        after_constant = is_constant
    return text + "\n"
