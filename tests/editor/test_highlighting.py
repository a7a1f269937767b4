"""The VS Code grammar cuts text where the language's own lexer does. Its patterns are also valid for Python's `re`."""

import json
import re
from pathlib import Path

from shipped import EXAMPLES

from dslc.dtypes import BY_NAME
from dslc.syntax.source import Source
from dslc.syntax.tokens import KEYWORDS, RESERVED_FOR_LATER, lex

ROOT = Path(__file__).parents[2]
PATTERNS = json.loads((ROOT / "editors/vscode/dslc.tmLanguage.json").read_text())["patterns"]
ANY = re.compile("|".join(f"({pattern['match']})" for pattern in PATTERNS))
SCOPES = {"NUMBER": "constant.numeric", "STRING": "string", "COMMENT": "comment"}


def coloured(text):
    return [(found[0], PATTERNS[found.lastindex - 1]["name"]) for found in ANY.finditer(text)]


def test_it_finds_the_tokens_of_the_examples():
    texts = [path.read_text() for path in EXAMPLES.values()]
    for text in [*texts, "y[1..=2] max= .5 + 1.e3 - 0x_f // 1_0 ** größe; z -= 'a#b' # 'c"]:
        tokens = [token for token in lex(Source(text, "")) if token.strip()]
        assert [word for word, _ in coloured(text)] == tokens
        assert all(
            scope.startswith(SCOPES.get(t.type, "")) for t, (_, scope) in zip(tokens, coloured(text), strict=True)
        )


def test_it_knows_every_keyword_and_dtype():
    for words, scope in ((KEYWORDS | RESERVED_FOR_LATER, "keyword.control.dslc"), (BY_NAME, "storage.type.dslc")):
        assert coloured(" ".join(words)) == [(word, scope) for word in words]
