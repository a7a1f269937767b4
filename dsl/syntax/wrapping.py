"""Breaks one line of the formatter's into rows, inside its brackets, where newlines are free."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

INDENT = "    "
WIDTH = 100

# Where a row may break, loosest first. It breaks after a comma, and before the others.
_SEPARATORS = (
    ("for",),
    ("if",),
    (",",),
    ("or",),
    ("and",),
    ("<", "<=", ">", ">=", "==", "!="),
    ("|",),
    ("^",),
    ("&",),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "//", "%"),
)


@dataclass(frozen=True)
class Comment:
    text: str
    own_line: bool


@dataclass
class Word:
    text: str
    spaced: bool = False  # from the word before it
    follows_operand: bool = False
    comments: list[Comment] = field(default_factory=list)  # after it


def wrap(words: Sequence[Word], depth: int) -> list[str]:
    if words[0].text == "kernel":
        return _header(words, depth)
    return _rows(words if _fits(words, depth) else _with_parentheses(words), depth, enclosed=False)


def _fits(words: Sequence[Word], depth: int) -> bool:
    return not any(word.comments for word in words[:-1]) and len(_joined(words, depth)) <= WIDTH


def _joined(words: Sequence[Word], depth: int) -> str:
    return INDENT * depth + "".join(" " * word.spaced + word.text for word in words).lstrip()


def _row(words: Sequence[Word], depth: int) -> list[str]:
    row, comments = _joined(words, depth), words[-1].comments
    if comments and not comments[0].own_line:
        row, comments = f"{row}  {comments[0].text}", comments[1:]
    inner = depth + (words[-1].text in ("(", "[", "{"))
    return [row, *(INDENT * inner + comment.text for comment in comments)]


def _outermost(words: Sequence[Word]) -> Iterator[tuple[int, int]]:
    """The first and last position of each word or bracketed group. Closers that lead the row are single words."""
    level = start = 0
    for at, word in enumerate(words):
        start = start if level else at
        level = max(level + (word.text in ("(", "[")) - (word.text in (")", "]")), 0)
        if not level:
            yield start, at


def _groups(words: Sequence[Word]) -> list[tuple[int, int]]:
    return [(start, end) for start, end in _outermost(words) if end - start > (not words[start].comments)]


def _commented(words: Sequence[Word], groups: Sequence[tuple[int, int]]) -> tuple[int, int] | None:
    return next(((start, end) for start, end in groups if any(word.comments for word in words[start:end])), None)


def _split(words: Sequence[Word], separators: Sequence[str]) -> list[Sequence[Word]]:
    single = [start for start, end in _outermost(words) if start == end and words[start].text in separators]
    cuts = [at + (words[at].text == ",") for at in single if words[at].follows_operand or words[at].text == ","]
    edges = [0, *cuts, len(words)]
    return [words[start:end] for start, end in itertools.pairwise(edges) if start < end]


def _with_parentheses(words: Sequence[Word]) -> Sequence[Word]:
    """Encloses a line's expression if it is a chain of operators, so that it can break at them."""
    start, end = _expression(words)
    if all(len(_split(words[start:end], group)) <= 1 for group in _SEPARATORS):
        return words
    first, last = words[start], words[end - 1]
    closer = Word(")", comments=last.comments)
    first.spaced, last.comments = False, []
    return [*words[:start], Word("(", spaced=True), *words[start:end], closer, *words[end:]]


def _expression(words: Sequence[Word]) -> tuple[int, int]:
    """Where the condition, the right side or a function's result starts and ends. Other lines have an empty one."""
    texts = [word.text for word in words]
    if texts[-1] == "{":
        start = 1 if texts[0] == "if" else 3 if texts[:3] == ["}", "else", "if"] else len(words) - 1
        return start, len(words) - 1
    if texts[0] == "require":
        return 1, len(words) - 2 * (texts[-2] == ",")
    return _right_side(words), len(words)


def _right_side(words: Sequence[Word]) -> int:
    """Where it starts, or 0 without one."""
    return next((start + 1 for start, _ in _outermost(words) if words[start].text in ("=", "+=", "-=")), 0)


def _header(words: Sequence[Word], depth: int) -> list[str]:
    """One parameter a row, in the lists that need it: those with a comment, or else the longest."""
    groups = _groups(words)
    if _fits(words, depth) or not groups:
        return _row(words, depth)
    start, end = max(groups, key=lambda group: group[1] - group[0])
    start, end = _commented(words, groups) or (start, end)
    rows = _row(words[: start + 1], depth)
    for item in _split(words[start + 1 : end], [","]):
        if item[-1].text != ",":
            item = [*item, Word(",", comments=item[-1].comments)]
            item[-2].comments = []
        rows += _rows(item, depth + 1, enclosed=True)
    return rows + _header(words[end:], depth)


def _rows(words: Sequence[Word], depth: int, *, enclosed: bool) -> list[str]:
    if not words or _fits(words, depth):
        return _row(words, depth) if words else []
    if enclosed:
        for separators in _SEPARATORS:
            if len(parts := _split(words, separators)) > 1:
                return [row for part in parts for row in _rows(part, depth, enclosed=True)]
    broken = next((end + 1 for _, end in _outermost(words[:-1]) if words[end].comments), None)
    if broken is not None:
        return _rows(words[:broken], depth, enclosed=enclosed) + _rows(words[broken:], depth, enclosed=enclosed)
    groups = _groups(words)
    if not groups:
        return _row(words, depth)
    # A left side stays whole if it leaves room to open a bracket of the right side.
    right = _right_side(words)
    opening = [(start, end) for start, end in groups if right <= start and _fits(words[: start + 1], depth)]
    choices = opening if right and not enclosed and opening else groups
    start, end = _commented(words, groups) or max(choices, key=lambda group: group[1] - group[0])
    while _holds_one_call(words, start, end):
        start, end = start + 2, end - 1
    body = words[start + 1 : end]
    parts = _split(body, ["for"])
    inner = [row for part in parts for row in _rows(part, depth + 1, enclosed=True)]
    return [*_row(words[: start + 1], depth), *inner, *_rows(words[end:], depth, enclosed=False)]


def _holds_one_call(words: Sequence[Word], start: int, end: int) -> bool:
    """Whether a group holds nothing but one call, as in `sqrt(mean(...))`, whose brackets then share its rows."""
    body = words[start + 1 : end]
    is_call = len(body) > 3 and body[1].text == "(" and list(_outermost(body)) == [(0, 0), (1, len(body) - 1)]
    return is_call and not (words[start].comments or body[0].comments or body[-1].comments)
