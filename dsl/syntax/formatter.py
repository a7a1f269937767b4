"""Prints a file in the one layout. It works on tokens, so that every comment, spelling and parenthesis is kept."""

import itertools
from dataclasses import dataclass, field

from lark import Token

from dslc.program.depth import deep_recursion
from dslc.syntax.parser import parse
from dslc.syntax.source import Source
from dslc.syntax.tokens import END, lex, parser_tokens
from dslc.syntax.wrapping import INDENT, Comment, Word, wrap

_OPERAND_ENDS = frozenset(["NAME", "NUMBER", "TRUE", "FALSE", "NONE", "RPAR", "RSQB"])
_RANGES = ("..", "..=")


@dataclass
class _Line:
    """A statement, a block's first or last line, or a comment between them."""

    first_row: int
    last_row: int
    tokens: list[Token] = field(default_factory=list)
    comments: dict[int, list[Comment]] = field(default_factory=dict)  # by the position of the token that they follow
    comment: str = ""  # on its own


@deep_recursion()
def format_source(source: str | bytes, file: str) -> str:
    """The formatted text. Raises CompileError if it does not parse; types are not checked."""
    text = Source(source, file)
    parse(text)
    rows: list[str] = []
    depth, previous = 0, None
    for line in _lines(text):
        closes = line.tokens[:1] == ["}"]
        if previous and not closes and _wants_gap(previous, line, depth):
            rows.append("")
        depth -= closes
        rows += wrap(_words(line), depth) if line.tokens else [INDENT * depth + line.comment]
        depth += line.tokens[-1:] == ["{"]
        previous = line
    return "".join(f"{row}\n" for row in rows)


def _wants_gap(previous: _Line, line: _Line, depth: int) -> bool:
    """One blank line follows each definition. The user's others stay, but for those at the edge of a block."""
    if previous.tokens[-1:] == ["{"]:
        return False
    is_list = previous.tokens[:1] == line.tokens[:1] and line.tokens[:1] in (["const"], ["import"])
    return line.first_row > previous.last_row + 1 or (depth == 0 and bool(previous.tokens) and not is_list)


def _lines(source: Source) -> list[_Line]:
    comments = [token for token in lex(source) if token.type == "COMMENT"]
    lines: list[_Line] = []
    ended = True
    for token in sorted([*parser_tokens(source), *comments], key=lambda token: (token.start_pos, token.type != END)):
        row = token.line or 0
        if token.type == END:
            ended = True
        elif token.type != "COMMENT":
            if ended:
                lines.append(_Line(row, row))
            lines[-1].tokens.append(token)
            lines[-1].last_row, ended = row, token == "{"
        elif (trailing := bool(lines) and lines[-1].last_row == row) or not ended:
            comment = Comment(token.rstrip(), own_line=not trailing)
            lines[-1].comments.setdefault(len(lines[-1].tokens) - 1, []).append(comment)
        else:
            lines.append(_Line(row, row, comment=token.rstrip()))
    return lines


def _words(line: _Line) -> list[Word]:
    """The line's tokens with their spacing, without trailing commas, and each comment where a line may end."""
    words: list[Word] = []
    opened: list[int] = []
    displaced: list[Comment] = []
    tokens = line.tokens
    for at, token in enumerate(tokens):
        comments = line.comments.get(at, [])
        if token in ("(", "["):
            opened.append(at)
        elif token in (")", "]"):
            opened.pop()
        if not opened:
            displaced, comments = displaced + comments, []
        if token == ",":
            comments, words[-1].comments = words[-1].comments + comments, []
        if token == "," and _is_trailing_comma(tokens, at, opened):
            words[-1].comments = comments
        else:
            spaced = at > 0 and _is_spaced(tokens, at, tokens[opened[-1]] if opened else "")
            is_binary = at > 0 and tokens[at - 1].type in _OPERAND_ENDS
            words.append(Word(str(token), spaced, is_binary, comments))
    words[-1].comments += displaced
    return words


def _is_trailing_comma(tokens: list[Token], at: int, opened: list[int]) -> bool:
    if at + 1 == len(tokens) or tokens[at + 1] in ("]", "{"):
        return True
    if tokens[at + 1] != ")":
        return False
    start = opened[-1]
    is_list = start > 0 and tokens[start - 1].type in ("NAME", "RSQB", "ARROW")
    depths = itertools.accumulate((token in ("(", "[")) - (token in (")", "]")) for token in tokens[start:at])
    # Without its comma, a tuple of one item would be no tuple.
    return is_list or any(token == "," and depth == 1 for token, depth in zip(tokens[start:at], depths, strict=True))


def _is_spaced(tokens: list[Token], at: int, bracket: str) -> bool:
    """Whether a space stands before token `at`, which `bracket` encloses."""
    left, right = tokens[at - 1], tokens[at]
    if left in ("(", "[", ".") or right in (")", "]", ",", ":", "."):
        return False
    if left in _RANGES or right in _RANGES:
        return left.endswith(".") and right.startswith(".")
    if right in ("(", "[") and left.type in ("NAME", "RPAR", "RSQB"):
        return False
    if left in ("-", "+", "~"):
        return at > 1 and tokens[at - 2].type in _OPERAND_ENDS
    if "=" not in (left, right):
        return True
    equals = at - (left == "=")
    before = tokens[equals - 2] if equals > 1 and tokens[equals - 1].type == "NAME" else None
    is_keyword = before in ("(", ",") and bracket == "("
    is_accumulation = before is not None and before.type in _OPERAND_ENDS and right == "="
    return not (is_keyword or is_accumulation)
