"""Colours .k source, for Pygments and the tools that use it."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from dslc.dtypes import BY_NAME
from dslc.syntax.tokens import KEYWORDS, RESERVED_FOR_LATER

_NAME = r"[^\W\d][\w\u0300-\u036f]*"
_DIGITS = r"[0-9][0-9_]*"
_EXPONENT = rf"[eE][-+]?{_DIGITS}"


class KLexer(RegexLexer):  # type: ignore[misc]  # Pygments ships no types
    """The kernel language of dslc."""

    name = "dslc"
    aliases = ("dslc", "k")
    filenames = ("*.k",)

    tokens: ClassVar[dict[str, list[tuple[Any, ...]]]] = {
        "root": [
            (r"\s+", Whitespace),
            (r"#.*", Comment.Single),
            (r""""(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*'""", String),
            (rf"(kernel|fn)(\s+)({_NAME})", bygroups(Keyword.Declaration, Whitespace, Name.Function)),
            (words(("true", "false", "none"), suffix=r"\b"), Keyword.Constant),
            (words(("and", "or", "not", "is", "in"), suffix=r"\b"), Operator.Word),
            (words(sorted(KEYWORDS | RESERVED_FOR_LATER), suffix=r"\b"), Keyword),
            (words(sorted(BY_NAME), suffix=r"\b"), Keyword.Type),
            (words(("inf", "nan", "pi"), suffix=r"\b"), Name.Constant),
            (r"(max|min)=(?!=)", Operator),
            (r"(\.)(clamp|reflect|wrap|fill)\b", bygroups(Punctuation, Name.Attribute)),
            (rf"{_NAME}(?=\()", Name.Function),
            (_NAME, Name),
            (r"0[xX][0-9a-fA-F_]+", Number.Hex),
            (r"0[oO][0-7_]+|0[bB][01_]+", Number.Integer),
            (rf"({_DIGITS}\.(?!\.)[0-9_]*|\.{_DIGITS})({_EXPONENT})?|{_DIGITS}{_EXPONENT}", Number.Float),
            (_DIGITS, Number.Integer),
            (r"\.\.\.|->|[()\[\]{},:;]", Punctuation),
            (r"\.\.=?|\*\*|//|<<|>>|[<>=!+-]=|[-+*/%&|^~<>=]", Operator),
        ]
    }
