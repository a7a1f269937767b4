"""What habits from Python and CUDA look like in a statement that does not parse, and what to write instead."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lark import Token

from dslc.errors import Diagnostic
from dslc.syntax.source import Source
from dslc.syntax.tokens import END, KEYWORDS, RESERVED_FOR_LATER, place

_REACH = 100  # tokens on either side of the error


@dataclass(frozen=True)
class _Habit:
    """`pattern` is sought in the tokens, each followed by a space, with `»` before the refused one and `¶` last.

    The caret goes under group 1, if there is one. In the words, `{0}` and `{1}` are groups 1 and 2.
    """

    pattern: str
    message: str
    hint: str


_WORD = r"[^\W\d]\w*"
_RESERVED = "|".join(sorted(KEYWORDS | RESERVED_FOR_LATER))
_MODULES = "torch|tl|np|numpy|math|F|T|jnp"
_COMMENT = "a comment starts with `#`"
_BLOCK = "a block stands in braces: `{{ ... }}`"
_RANGE = "write `0..n`, which excludes n, or `0..=n`"
_FORALL = "for every element write `forall i in 0..N {{ ... }}`, or just `y[i] = ...`, which runs over every `i`"
_BACKWARD = "to go backward, write `for step in 0..N {{ t = N - 1 - step; ... }}`"
REVERSED_HINT = "subscript from the end, as in `x[N - 1 - i]`, or give a scan `reverse=true`"
_WHERE = "write `where(condition, a, b)`"
_DEFINITION = "a definition starts with `kernel` or `fn`"
_GO_ON = "a statement goes on in the next line only inside parentheses"

_HABITS = (
    _Habit(rf"^»?({_RESERVED}) »?(?:=|\[|:|\+=) ", "`{0}` is a reserved word", "choose another name"),
    _Habit(rf"[(,] »({_RESERVED}) :", "`{0}` is a reserved word", "choose another name"),
    _Habit(
        r"^for [^{]*»,", "a `for` loop has one index", "to run a block at every point, write `forall i, j {{ ... }}`"
    ),
    _Habit(r"^for \w+ in (reversed) \(", "there is no `reversed`", _BACKWARD),
    _Habit(r"^for \w+ in (range) \(.*, - 1 \) »?[{:]", "a range only counts up", _BACKWARD),
    _Habit(r"\bin (reversed) \(", "there is no `reversed`", REVERSED_HINT),
    _Habit(
        r"\b((?:float|double|f16|bf16|f32|f64) \( »[\"'].*?\)) ",
        "a number cannot be made from a string",
        "write `inf`, `-inf` or `nan`",
    ),
    _Habit(r"^(for) (?:»\(|\w+ in range \()", "this `for` has no range, as in `for step in 0..4`", _FORALL),
    _Habit(r"^»while ", "there is no `while`", "a recurrence is a scan, such as `cumsum` or `linrec`"),
    _Habit(r"^»return ", "there is no `return`", "a kernel stores to its outputs, and a `fn` ends in its value"),
    _Habit(r"^»(let) ", "there is no `{0}`", "name a value with `name = ...`"),
    _Habit(r"^»?(from(?= )|import(?= »))", "only a `.k` file can be imported", 'write `import "norms.k"`'),
    _Habit(r"^»?(def|void|__global__|__device__) ", "there is no `{0}`", _DEFINITION),
    _Habit(r"^(assert) ", "there is no `assert`", 'write `require condition, "why"`'),
    _Habit(r"^(elif) ", "there is no `elif`", "write `else if`"),
    _Habit(r"^»else ", "this `else` follows no `if`", "it must come directly after the `}}` of one"),
    _Habit(
        r"^»(kernel|fn|const|import) ",
        "a definition cannot stand inside a block",
        "move it to the top level of the file",
    ),
    _Habit(r"^»@", "there are no decorators", _DEFINITION),
    _Habit(r"(»//|»/ \*|/ »\*)", "this is not a comment", _COMMENT),
    _Habit(rf"(//) {_WORD} »\w", "`//` is floor division, not a comment", _COMMENT),
    _Habit(r"^»[\"']", "a string is only the message of a `require`", _COMMENT),
    _Habit(r"(& »&)", "there is no `&&`", "write `and`"),
    _Habit(r"(\| »\|)", "there is no `||`", "write `or`"),
    _Habit(r"»! ", "there is no `!`", "write `not`"),
    _Habit(r"»\?", "there is no `?:`", _WHERE),
    _Habit(r"»@", "there is no matrix product", "write it out: `sum(a[i, k] * b[k, j] for k)`"),
    _Habit(r" »if [^{]* else ", "there is no `a if c else b`", _WHERE),
    _Habit(r"\] »\[", "an element takes all of its subscripts at once", "write `x[i, j]`, not `x[i][j]`"),
    _Habit(r"\) »\[", "only a tensor's name takes subscripts", "name the parts first, as in `a, b = ...`"),
    _Habit(r"\bin (range) \(.*»", "there is no `range`", _RANGE),
    _Habit(r"\bin [^,{]*»(?:\.\.\.|:(?! ¶))|\.\. »[.<]|\bin \S*\. »\.", "this is not a range", _RANGE),
    _Habit(rf"{_WORD} in (?:(?! \.\.)[^,])*»[{{,)\]]", "a range needs two ends", _RANGE),
    _Habit(r"^kernel [^{(]*\[[^](]*»:", "a compile-time parameter takes no type", "write `[E = bf16, G = 128]`"),
    _Habit(r"\[[^]]*»:", "there are no slices", "name an index for each dimension, as in `x[i, j]`"),
    _Habit(r"»: ¶|^(?:if|forall|for) .*»:", "a block does not start with `:`", _BLOCK),
    _Habit(r"(\. shape) ", "a tensor has no `.shape`", "use the sizes that the signature names"),
    _Habit(
        rf"\b((?:{_MODULES}) \.(?: {_WORD} »?\.)*) (?!clamp |reflect |wrap |fill )({_WORD}) ",
        "there are no modules",
        "write `{1}` without a prefix",
    ),
    _Habit(r"(\. (?:clamp|reflect|wrap)) »", "a boundary mode needs subscripts", "write `x.clamp[i]`"),
    _Habit(
        rf"(»\. {_WORD}|\. {_WORD}(?= (?:\( [^»[]*)?»))",
        "there are no methods or attributes",
        "call a function or a dtype: `exp(v)`, `f32(v)`, `sum(x[i] for i)`",
    ),
    _Habit(
        r" ((?:\*\*?|//?|[%&|^]|<<|>>) »=) ",
        "there is no `{0}`",
        "write it out, as in `h[m] = h[m] * v`; a store accumulates only with `+=`, `-=`, `max=` or `min=`",
    ),
    _Habit(r"(\+ \+) »¶", "there is no `++`", "write `+= 1`"),
    _Habit(r"^(?:if|require) .*»= ", "`=` does not compare", "write `==`"),
    _Habit(r"[=!]= »none |\bis (?:not )?»", "this does not ask for a tensor", "write `is none` or `is not none`"),
    _Habit(r"»in ", "`in` only gives an index its range", "to test a value, write `a <= v < b`"),
    _Habit(r"[-+*/%=&|^<>,] »¶|\b(?:and|or) »¶", "the statement stops short", _GO_ON),
    _Habit(r"^(?:if|forall|for) [^{]*[\w)\]] »¶", "expected `{{`", _BLOCK),
    _Habit(r"»for ", "`for` belongs inside a reduction's parentheses", "write `sum(x[i] for i)`"),
    _Habit(r"^fn [^={]*»(?::|->)", "a `fn` takes no types", "write `fn name(a, b) = ...`"),
    _Habit(rf"^kernel [^{{]*[(,] (?:inout )?({_WORD}) »[,)]", "a parameter needs a type", "write `{0}: f32[N]`"),
    _Habit(r"^kernel [^{]*-> »", "outputs stand in parentheses, each with a name", "write `-> (y: f32[N])`"),
    _Habit(r"^»(?:[*/%&|^<>]|and |or )", "a statement cannot start with an operator", _GO_ON),
    _Habit(r"»\\", "a backslash does not continue a line", _GO_ON),
    _Habit(r"»[\"'] ", "this string is never closed", "a string ends on the line where it starts"),
)


def recognise(statement: Sequence[Token], at: int, source: Source) -> Diagnostic | None:
    """The first habit that explains the error at token `at`."""
    first = max(at - _REACH, 0)
    tokens = statement[first : at + _REACH]
    words = [f"{'»' * (first + position == at)}{_spelling(token)} " for position, token in enumerate(tokens)]
    if first:
        words[0] = "… "  # so that no pattern takes it for the start
    owners = list(itertools.chain.from_iterable([token] * len(word) for token, word in zip(tokens, words, strict=True)))
    text = "".join(words)
    for habit in _HABITS:
        if found := re.search(habit.pattern, text):
            start, end = (owners[found.start(1)], owners[found.end(1) - 1]) if found.groups() else [statement[at]] * 2
            groups = [re.sub("[ »]", "", group) for group in found.groups()]
            span = source.span(place(start)[0], place(end)[1])
            return Diagnostic(span, habit.message.format(*groups), habit.hint.format(*groups))
    return None


def _spelling(token: Token) -> str:
    return "¶" if token.type == END else '""' if token.type == "STRING" else token[:40]
