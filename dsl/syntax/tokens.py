"""Splits text into tokens, and decides which newlines end a statement."""

from collections.abc import Iterable, Iterator

from lark import Token

from dslc.syntax import limits
from dslc.syntax.grammar import lark_parser
from dslc.syntax.source import Source

END = "_END"
CLOSERS = {"(": ")", "[": "]", "{": "}"}
KEYWORDS = frozenset(
    ["kernel", "fn", "forall", "for", "in", "if", "else", "and", "or", "not", "is", "none", "true", "false"]
) | {"inout", "require", "const", "import"}
RESERVED_FOR_LATER = frozenset(["while", "let", "return"])
_FOLLOW_FREE_NEWLINES = ("{", "else", "->")


def place(token: Token) -> tuple[int, int]:
    """Where a token starts and ends in the text."""
    return token.start_pos or 0, token.end_pos or 0


def lex(source: Source) -> Iterator[Token]:
    """Every token but spaces."""
    for token in lark_parser().lex(source.text, dont_ignore=True):
        if token.type != "SPACE":
            yield token.update(type="RESERVED") if token in RESERVED_FOR_LATER else token


def parser_tokens(source: Source) -> list[Token]:
    """The tokens that the grammar describes: no comments, and one END after each statement and definition."""
    result: list[Token] = []
    for token in _within_limits(_without_free_newlines(lex(source)), source):
        if token.value in _FOLLOW_FREE_NEWLINES and result and result[-1] == "\n":
            result.pop()
        if token.type == END or token == "}" or (result and result[-1] == "}" and token != "else"):
            _end_statement(result, token if token.type == END else None)
        if token.type != END:
            result.append(token)
    _end_statement(result, None)
    return result


def _end_statement(tokens: list[Token], end: Token | None) -> None:
    if tokens and tokens[-1].type != END and tokens[-1] != "{":
        _, after = place(tokens[-1])
        tokens.append(end or Token(END, "", after, tokens[-1].line, tokens[-1].end_column, end_pos=after))


def _without_free_newlines(tokens: Iterable[Token]) -> Iterator[Token]:
    depth = 0
    for token in tokens:
        if token.value in ("(", "["):
            depth += 1
        elif token.value in (")", "]"):
            depth = max(depth - 1, 0)
        elif token.value in ("{", "}"):
            depth = 0  # so that a bracket left open spoils one statement alone
        if token.type != "COMMENT" and not (token.value == "\n" and depth):
            yield token


def _within_limits(tokens: Iterable[Token], source: Source) -> Iterator[Token]:
    depth = length = 0
    for token in tokens:
        depth = max(depth + (token.value in CLOSERS) - (token.value in CLOSERS.values()), 0)
        length = 0 if token.type == END else length + 1
        if depth > limits.NESTING:
            message = f"brackets nest deeper than the limit of {limits.NESTING}"
        elif length > limits.STATEMENT_TOKENS:
            message = f"the statement is longer than the limit of {limits.STATEMENT_TOKENS:,} tokens"
        else:
            yield token
            continue
        raise source.error(*place(token), message, "give its parts names of their own")
