"""Words a syntax error in the user's terms."""

import difflib
import unicodedata
from collections.abc import Sequence

from lark import Token

from dslc.errors import Diagnostic
from dslc.syntax.habits import recognise
from dslc.syntax.source import Source
from dslc.syntax.tokens import CLOSERS, END, KEYWORDS, RESERVED_FOR_LATER, place

_LOOKALIKES = {
    "MINUS SIGN": "-",
    "HYPHEN": "-",
    "EN DASH": "-",
    "EM DASH": "-",
    "MULTIPLICATION SIGN": "*",
    "MIDDLE DOT": "*",
    "DIVISION SIGN": "/",
    "LESS-THAN OR EQUAL TO": "<=",
    "GREATER-THAN OR EQUAL TO": ">=",
    "NOT EQUAL TO": "!=",
    "RIGHTWARDS ARROW": "->",
    "INFINITY": "inf",
    "LEFT DOUBLE QUOTATION MARK": '"',
    "RIGHT DOUBLE QUOTATION MARK": '"',
}
_EXPECTED = {"COLON": "`:`", "COMMA": "`,`", "RPAR": "`)`", "RSQB": "`]`", "LBRACE": "`{`", "LPAR": "`(`"}


def never_closed(bracket: Token, source: Source) -> Diagnostic:
    return Diagnostic(source.span(*place(bracket)), f"this `{bracket}` is never closed", f"add `{CLOSERS[bracket]}`")


def explain(statement: Sequence[Token], at: int, expected: set[str], source: Source, *, inside: bool) -> Diagnostic:
    """The error at token `at` of a statement, which is `inside` a block or else a definition."""
    token = statement[at]
    span = source.span(*place(token))
    if token.type == "STRAY" and not (token.isascii() and token.isprintable()):
        return Diagnostic(span, *_strange_character(token))
    bracket = _unclosed(statement, at)
    if bracket is not None:
        return never_closed(bracket, source)
    if habit := recognise(statement, at, source):
        return habit
    if at == 0 and not inside and token != "}":
        close = difflib.get_close_matches(token[:20].lower(), ["kernel", "fn"], 1, 0.5)
        hint = f"did you mean `{close[0]}`?" if close else "statements belong inside a kernel's braces"
        return Diagnostic(span, f"expected `kernel` or `fn`, not {_described(token)}", hint)
    return Diagnostic(span, *_unexpected(statement, at, expected))


def _strange_character(char: str) -> tuple[str, str]:
    name = unicodedata.name(char, "")
    plain = _LOOKALIKES.get(name) or unicodedata.normalize("NFKC", char)
    hint = f"write `{plain}`" if plain.isascii() and plain.isprintable() else "remove it"
    if char.isspace():
        hint = "replace it with a space"
    return f"the character U+{ord(char):04X} ({name.lower() or 'no name'}) cannot stand here", hint


def _unclosed(statement: Sequence[Token], at: int) -> Token | None:
    """The bracket to blame: the innermost one that is open at the error, if nothing in the statement closes it."""
    opened: list[int] = []
    for position, token in enumerate(statement):
        if token in ("(", "["):
            opened.append(position)
        elif token in (")", "]") and opened:
            if token != CLOSERS[statement[opened[-1]]]:
                break
            opened.pop()
        elif token in ("{", "}") and position >= at:
            break
    return next((statement[position] for position in reversed(opened) if position < at), None)


def _described(token: Token) -> str:
    if token.type == END:
        return "`;`" if token == ";" else "the end of the statement"
    return "a string" if token.type == "STRING" else f"`{token[:40]}`"


def _unexpected(statement: Sequence[Token], at: int, expected: set[str]) -> tuple[str, str]:
    token = statement[at]
    found = _described(token)
    reserved = f"`{token}` is a reserved word" if token in KEYWORDS | RESERVED_FOR_LATER else ""
    if token in CLOSERS.values() and _surplus(statement[: at + 1]):
        return f"this {found} closes nothing", "remove it, or add the bracket that it should close"
    if "NUMBER" in expected:
        return f"expected a value, not {found}", reserved
    if "STRING" in expected:
        return f"expected a message in quotes, not {found}", ""
    if "NAME" in expected and "SIGN" not in expected:
        return f"expected a name, not {found}", reserved
    if "SIGN" not in expected and (options := [word for name, word in _EXPECTED.items() if name in expected]):
        return f"expected {' or '.join(options)}, not {found}", ""
    follows_operand = token.type in ("NAME", "NUMBER", "LPAR")
    return f"did not expect {found} here", "an operator, a comma or a newline may be missing" * follows_operand


def _surplus(tokens: Sequence[Token]) -> bool:
    return sum(CLOSERS.get(token) == tokens[-1] for token in tokens) < tokens.count(tokens[-1])
