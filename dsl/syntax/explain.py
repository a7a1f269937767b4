"""Words a syntax error in the user's terms, and knows what Python and CUDA habits produce."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from lark import Token

from dslc.errors import Diagnostic
from dslc.syntax.source import Source
from dslc.syntax.tokens import CLOSERS, END, KEYWORDS, RESERVED_FOR_LATER, place


@dataclass(frozen=True)
class _Habit:
    """`pattern` is sought in the statement's tokens, joined by spaces, with `»` before the one that was refused."""

    pattern: str
    message: str  # this and the hint may use the pattern's groups
    hint: str


_WORD = r"[^\W\d]\w*"
_RESERVED = "|".join(sorted(KEYWORDS | RESERVED_FOR_LATER))
_COMMENT_HINT = "a comment starts with `#`"
_BLOCK_HINT = "a block stands in braces: `{ ... }`"
_RANGE_HINT = "write `0..n`, which excludes n, or `0..=n`"
_FORALL_HINT = "write `forall i in 0..N { ... }`, or just `y[i] = ...`, which runs over every `i`"
_WHERE_HINT = "write `where(condition, a, b)`"

_HABITS = (
    _Habit(rf"^»({_RESERVED}) (=|\[|:|\+=)", r"`\1` is a reserved word", "choose another name"),
    _Habit(rf"»({_RESERVED}) :", r"`\1` is a reserved word", "choose another name"),
    _Habit(r"^»for ", "`for` is not a statement", _FORALL_HINT),
    _Habit(r"^»while ", "there is no `while`", "a recurrence is a scan, such as `cumsum` or `linrec`"),
    _Habit(r"^»return\b", "there is no `return`", "a kernel stores to its outputs, and a `fn` ends in its value"),
    _Habit(r"^»(let|const) ", r"there is no `\1`", "name a value with `name = ...`"),
    _Habit(r"^»(import|from) ", "there are no imports", "the built-in functions are always there"),
    _Habit(r"^»?(def|void|__global__|__device__) ", r"there is no `\1`", "a definition starts with `kernel` or `fn`"),
    _Habit(r"^»?assert ", "there is no `assert`", 'write `require condition, "why"`'),
    _Habit(r"(^|} )»?elif ", "there is no `elif`", "write `else if`"),
    _Habit(r"^»else\b", "this `else` follows no `if`", "it must come directly after the `}` of one"),
    _Habit(r"^»(kernel|fn) ", "a definition cannot stand inside a block", "move it to the top level of the file"),
    _Habit(r"^»@", "there are no decorators", "a definition starts with `kernel` or `fn`"),
    _Habit(r"»(//|/ \*)|/ »\*", "this is not a comment", _COMMENT_HINT),
    _Habit(rf"// {_WORD} »\w", "`//` is floor division, not a comment", _COMMENT_HINT),
    _Habit(r"^»[\"']", "a string is only the message of a `require`", _COMMENT_HINT),
    _Habit(r"& »&", "there is no `&&`", "write `and`"),
    _Habit(r"\| »\|", "there is no `||`", "write `or`"),
    _Habit(r"»!( |$)", "there is no `!`", "write `not`"),
    _Habit(r"»\?", "there is no `?:`", _WHERE_HINT),
    _Habit(r"»@", "there is no matrix product", "write it out: `sum(a[i, k] * b[k, j] for k)`"),
    _Habit(r"»if .* else |\bif .*»else (?!{|if )", "there is no `a if c else b`", _WHERE_HINT),
    _Habit(r"\] »\[", "an element takes all of its subscripts at once", "write `x[i, j]`, not `x[i][j]`"),
    _Habit(r"\) »\[", "only a tensor's name takes subscripts", "name the parts first, as in `a, b = ...`"),
    _Habit(r"\bin range \(.*»", "there is no `range`", _RANGE_HINT),
    _Habit(r"\bin [^,]*»(\.\.\.|:(?! $))|\.\. »[.<]", "this is not a range", _RANGE_HINT),
    _Habit(rf"\bfor(all)? [^.]*\b{_WORD} in [^.]*»[{{,)]", "a range needs two ends", _RANGE_HINT),
    _Habit(r"\[[^]]*»:", "there are no slices", "name an index for each dimension, as in `x[i, j]`"),
    _Habit(r"»: $|^(if|forall) .*»:", "a block does not start with `:`", _BLOCK_HINT),
    _Habit(rf"({_WORD}) \. shape\b", "a tensor has no `.shape`", "use the sizes that the signature names"),
    _Habit(
        rf"\b(?:torch|tl|np|numpy|math|F|T|jnp) \. (?:{_WORD} \. )*({_WORD}) [^»]*»|"
        rf"\b(?:torch|tl|np|numpy|math|F|T|jnp) \. (?:{_WORD} »\. )(?:{_WORD} \. )*({_WORD})",
        "there are no modules",
        r"write `\1\2` without a prefix",
    ),
    _Habit(r"\. (clamp|reflect|wrap|fill \([^»]*\)) »", "a boundary mode needs subscripts", "write `x.clamp[i]`"),
    _Habit(
        rf"»\. {_WORD}|{_WORD} \. {_WORD} (\( [^»]*)?»",
        "there are no methods or attributes",
        "call a function or a dtype: `exp(v)`, `f32(v)`, `sum(x[i] for i)`",
    ),
    _Habit(r"- »= ", "there is no `-=`", "write `+= -value`"),
    _Habit(
        r"(?:^| )(\*\*?|//?|[%&|^]|<<|>>) »= ", r"there is no `\1=`", "a store accumulates with `+=`, `max=` or `min=`"
    ),
    _Habit(r"\+ \+ » $", "there is no `++`", "write `+= 1`"),
    _Habit(r"^(if|require) .*»= ", "`=` does not compare", "write `==`"),
    _Habit(r"[=!]= »none\b|\bis (not )?»", "only `is none` and `is not none` ask for a tensor", "write `bias is none`"),
    _Habit(r"»in ", "`in` only gives an index its range", "to test a value, write `a <= v < b`"),
    _Habit(r"^(if|forall) .*»(\w| $)", "expected `{`", _BLOCK_HINT),
    _Habit(r"»for ", "`for` belongs inside a reduction's parentheses", "write `sum(x[i] for i)`"),
    _Habit(r"^fn [^={]*»(:|->)", "a `fn` takes no types", "write `fn name(a, b) = ...`"),
    _Habit(rf"^kernel [^{{]*[(,] (inout )?{_WORD} »[,)]", "a parameter needs a type", "write `x: f32[N]`"),
    _Habit(r"^kernel [^{(]*\[[^](]*»:", "a compile-time parameter takes no type", "write `[E = bf16, G = 128]`"),
    _Habit(r"^kernel [^{]*-> »", "outputs stand in parentheses, each with a name", "write `-> (y: f32[N])`"),
    _Habit(
        r"([-+*/%=&|^<>,]|\band|\bor) » $", "the statement stops short", "to go on in the next line, use parentheses"
    ),
    _Habit(r"^»([*/%&|^<>]|and |or )", "a statement cannot start with an operator", "to go on here, use parentheses"),
    _Habit(r"»\\", "a backslash does not continue a line", "newlines are free inside parentheses"),
    _Habit(r"»[\"'] ", "this string is never closed", "a string ends on the line where it starts"),
)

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
    words = [f"{'»' * (position == at)}{_spelling(word)}" for position, word in enumerate(statement[: at + 40])]
    text = " ".join(words if at < 200 else ["…", *words[at - 200 :]]).replace("»  ", "» ") + " " * (words[-1] == "»")
    for habit in _HABITS:
        if found := re.search(habit.pattern, text):
            return Diagnostic(span, found.expand(habit.message), found.expand(habit.hint))
    if at == 0 and not inside and token != "}":
        close = difflib.get_close_matches(token[:20].lower(), ["kernel", "fn"], 1, 0.5)
        hint = f"did you mean `{close[0]}`?" if close else "statements belong inside a kernel's braces"
        return Diagnostic(span, f"expected `kernel` or `fn`, not {_described(token)}", hint)
    return Diagnostic(span, *_unexpected(statement, at, expected))


def _spelling(token: Token) -> str:
    """Cut short, so that no pattern has much to search."""
    return "" if token.type == END else '""' if token.type == "STRING" else token[:40]


def _strange_character(char: str) -> tuple[str, str]:
    name = unicodedata.name(char, "")
    plain = _LOOKALIKES.get(name) or unicodedata.normalize("NFKC", char)
    hint = "replace it with a space" if plain == " " else f"write `{plain}`" if plain.isascii() else "remove it"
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
